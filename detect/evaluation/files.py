"""Detections on disk: a folder of the VOC devkit's comp4 files, a COCO results file, or `detect predict`'s JSON."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from detect.data.classes import class_counts, class_key
from detect.data.formats.coco import Id, decode_json, id_text, look_up
from detect.data.limits import MAX_LIST_BYTES, read_head, read_text
from detect.data.problems import Findings
from detect.data.table import AnnotationTable
from detect.data.tree import common_tail, stem_of
from detect.errors import DetectError
from detect.evaluation.conventions import BOX_READINGS, Readings, best_reading, check_agreement
from detect.evaluation.results import Detections, to_xywh
from detect.files import write_atomic
from detect.folders import record_output
from detect.overwriting import COCO_RESULTS, COMP4_FILE, guard_output
from detect.text import first_few

_OWN_PREFIX = "comp4_det_test_"


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float
    category_name: str | None = None  # Ours: VOC and YOLO data have no category ids to agree on.


class _NamedResult(_Result, gc=False):
    file_name: str | None = None


class _Entry(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    file_name: str | None = None


class _WrappedResults(msgspec.Struct, gc=False):
    """Detections saved in the shape of an annotation file, with ids of their own."""

    annotations: list[_NamedResult]
    images: list[_Entry] = []
    categories: list[_Entry] = []


class _Predicted(msgspec.Struct, gc=False):
    name: str
    score: float
    box: tuple[float, float, float, float]


class _Prediction(msgspec.Struct, gc=False):
    file: str
    detections: list[_Predicted]
    frame: int | None = None
    incomplete: bool = False


def read_detections(path: Path, truth: AnnotationTable) -> Detections:
    """Read a folder of comp4_det_*_CLASS.txt files, a COCO results file or predictions. No image is opened."""
    return read_with_notes(path, truth)[0]


def read_with_notes(path: Path, truth: AnnotationTable) -> tuple[Detections, list[str]]:
    """`read_detections`, and a line for each thing that a reader of the score should know about the file."""
    path = Path(path).expanduser()
    if not path.exists():
        raise DetectError(f"The detections {path} do not exist.")
    findings = Findings(path if path.is_dir() else path.parent.absolute())
    found, notes = Detections.concatenate([]), list[str]()
    if path.is_dir():
        images, parts = _image_index(truth), []
        for file, label in _class_files(path, truth).items():
            with findings.reading(str(file)):
                parts.append(_read_comp4(file, label, images))
        findings.stop_on_faults()
        found = Detections.concatenate(parts)
        with findings.reading(path.name):
            check_agreement(truth, found, classes_are_named=True)
    else:
        with findings.reading(path.name):
            if path.name.startswith("comp") and path.suffix == ".txt":
                raise ValueError("name the folder that holds the comp4 files, not one of them.")
            is_ours = re.match(rb'\[\s*\{[^{]*"detections"\s*:', read_head(path))
            found, notes = (_read_predictions if is_ours else _read_results)(path, truth)
    findings.stop_on_faults()
    return found, notes


def guard_detections(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Raise DetectError if writing detections to `path` would replace anything but our own earlier ones."""
    if path.suffix.lower() == ".json":
        guard_output(path, COCO_RESULTS, inputs)
    elif not path.is_dir() or any(Path(each).exists() and path.samefile(each) for each in inputs):
        guard_output(path, COMP4_FILE, inputs)
    else:
        for file in path.glob("comp[0-9]*_det_*.txt"):
            guard_output(file, COMP4_FILE)


def write_detections(path: Path, truth: AnnotationTable, found: Detections) -> None:
    """Write a COCO results file if `path` ends in .json, and otherwise a folder with a comp4 file for each class."""
    path = Path(path).expanduser()
    guard_detections(path)
    (_write_results if path.suffix.lower() == ".json" else _write_comp4)(path, truth, found)


def _image_index(truth: AnnotationTable) -> dict[str, int]:
    """An image goes by its id; or, where that is clear, by its file's stem."""
    # Beside a COCO file's own ids, a stem that is read as a number could only mislead.
    return _stem_index(truth, as_numbers=not truth.category_ids) | _unique(truth.names.tolist())


def _stem_index(truth: AnnotationTable, as_numbers: bool) -> dict[str, int]:
    """Each image by its stem, and with `as_numbers` by that stem as a number too (000012: 12)."""
    stems = [stem_of(path) for path in truth.paths.tolist()]
    numbers = [(stem.lstrip("0") or "0") if stem.isdecimal() else stem for stem in stems] if as_numbers else []
    return _unique(numbers) | _unique(stems)


def _unique(keys: list[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _places(ids: list, index: dict[str, int]) -> np.ndarray:
    """[len(ids)] the image of each id, or -1."""
    places = look_up(ids, index)
    if (places < 0).any():  # Perhaps file names, with their folders or suffixes.
        stems = {value: stem_of(id_text(value)) for value in set(ids)}
        places = np.where(places < 0, look_up([stems[value] for value in ids], index), places)
    return places


def _places_of_files(files: list[str], truth: AnnotationTable) -> np.ndarray:
    """[len(files)] the image of each path, by as many of its last parts as tell the images apart; or -1."""

    def tails(path: str) -> list[str]:
        *folders, _ = path.replace("\\", "/").split("/")
        return ["/".join([*folders[start:], stem_of(path)]) for start in range(len(folders) + 1)]

    known = [(tail, index) for index, path in enumerate(truth.paths.tolist()) for tail in tails(path)]
    uses = Counter(tail for tail, _ in known)
    index = {tail: place for tail, place in known if uses[tail] == 1}
    places = {file: next((index[tail] for tail in tails(file) if tail in index), -1) for file in set(files)}
    return np.array([places[file] for file in files], np.int64)


def _all_known(ids: list, places: np.ndarray) -> np.ndarray:
    if (places < 0).any():
        raise ValueError(
            f"{(places < 0).sum():,} detections are on images that the validation data lacks, such as "
            f"{ids[places.argmin()]!r}. Does data.val name the split that they were made on?"
        )
    return places


def _check_finite(*values: np.ndarray) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise ValueError("a score or a coordinate is NaN or infinite.")


def _labels_of_names(names: list[str], truth: AnnotationTable) -> np.ndarray:
    """[len(names)] each name's class, or -1 for one with no ground truth, which has no AP."""
    by_key = {class_key(name): label for label, name in enumerate(truth.classes)}
    by_name = {name: by_key.get(class_key(name), -1) for name in set(names)}
    if by_name and max(by_name.values()) < 0:
        theirs, ours = first_few(sorted(by_name), 5), first_few(truth.classes, 5)
        raise ValueError(f"none of its classes ({theirs}) is one of the data's ({ours}).")
    return np.array([by_name[name] for name in names], np.int64)


def _class_files(folder: Path, truth: AnnotationTable) -> dict[Path, int]:
    """Each comp4 file of a class in `truth`. Class names may hold underscores, so the longest that fits wins."""
    labels = {class_key(name): label for label, name in enumerate(truth.classes)}
    files = sorted(folder.glob("comp[0-9]*_det_*.txt"))
    if not files:
        raise DetectError(f"{folder} holds no comp4_det_*_CLASS.txt files.")
    tails = {file: file.stem.partition("_det_")[2].split("_") for file in files}

    def label_at(file: Path, start: int) -> int | None:
        return labels.get(class_key(unquote("_".join(tails[file][start:]))))

    # The split's name takes as many words in one file as in the next. So hot_dog is not read as dog.
    starts = range(max(map(len, tails.values())))
    start = max(starts, key=lambda start: len({label_at(file, start) for file in files} - {None}))
    chosen: dict[int, Path] = {}
    for file in files:
        label = label_at(file, start)
        if label is not None and chosen.setdefault(label, file) != file:
            raise DetectError(f"{chosen[label]} and {file.name} are for the same class. Keep one set in the folder.")
    strangers = [file.name for file in files if file not in chosen.values() and file.stat().st_size]
    lacking = [truth.classes[label] for label in np.flatnonzero(class_counts(truth)) if label not in chosen]
    if strangers and lacking:
        raise DetectError(
            f"{folder} has no file for the class {lacking[0]!r}, and {strangers[0]} is for no class of the data.\n"
            "Rename the file if they are one class, or add an empty file for the class if they are not."
        )
    return {file: label for label, file in chosen.items()}


def _read_comp4(file: Path, label: int, images: dict[str, int]) -> Detections:
    names, values = [], []
    for number, line in enumerate(read_text(file, MAX_LIST_BYTES).splitlines(), 1):
        if line.strip():
            try:
                name, score, x1, y1, x2, y2 = line.strip().rsplit(None, 5)  # A name may hold spaces.
                values.append((float(score), float(x1) - 1, float(y1) - 1, float(x2), float(y2)))
            except ValueError:
                raise ValueError(f"line {number} is not 'image score xmin ymin xmax ymax': {line[:80]!r}.") from None
            names.append(name)
    table = np.array(values).reshape(-1, 5)
    _check_finite(table)
    return Detections(_all_known(names, _places(names, images)), table[:, 1:], table[:, 0], np.full(len(table), label))


def _write_comp4(folder: Path, truth: AnnotationTable, found: Detections) -> None:
    names = truth.names.tolist()
    for label, class_name in enumerate(truth.classes):
        part = found.select(found.labels == label)
        values = np.column_stack([part.scores, part.boxes.astype(np.float64) + [1, 1, 0, 0]]).tolist()
        lines = (f"{names[image]} {' '.join(map(repr, row))}\n" for image, row in zip(part.images, values, strict=True))
        safe = re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda found: quote(found[0], safe=""), class_name)
        file = folder / f"{_OWN_PREFIX}{safe}.txt"
        write_atomic(file, "".join(lines))
        record_output(file, file.stat().st_size)


def _category_ids(truth: AnnotationTable) -> list[int | str]:
    """The COCO file's own ids, and unused numbers for classes that it lacks; for other data, 1 to C."""
    own = truth.category_ids or (None,) * len(truth.classes)
    last = max((int(value) for value in own if str(value).isdecimal() and value is not None), default=0)
    return [last + label + 1 if value is None else value for label, value in enumerate(own)]


def _read_predictions(file: Path, truth: AnnotationTable) -> tuple[Detections, list[str]]:
    entries = [each for each in decode_json(file, list[_Prediction], "`detect predict`'s JSON") if each.frame is None]
    places = _places_of_files([entry.file for entry in entries], truth)
    # A namesake in another split may have been predicted on too. The entry with more of the path in common is meant.
    chosen: dict[int, _Prediction] = {}
    for place, entry in zip(places.tolist(), entries, strict=True):
        rivals = [entry, chosen.get(place, entry)]
        chosen[place] = (
            max(rivals, key=lambda each: common_tail(each.file, truth.paths[place])) if place >= 0 else entry
        )
    chosen.pop(-1, None)
    if lacking := sorted(set(range(len(truth))) - chosen.keys()):
        raise ValueError(
            f"it has no entry for {len(lacking):,} of the {len(truth):,} validation images, such as "
            f"{truth.paths[lacking[0]]}. Predict on them all, or name the images to score with data.val."
        )
    rows = [(place, each) for place, entry in chosen.items() for each in entry.detections]
    boxes, scores = np.array([each.box for _, each in rows]), np.array([each.score for _, each in rows])
    _check_finite(boxes, scores)
    labels = _labels_of_names([each.name for _, each in rows], truth)
    found = Detections(np.array([place for place, _ in rows]), boxes, scores, labels).select(labels >= 0)
    least = scores.min(initial=1)
    cut = f"No score is under {least:.2f}, which lowers AP. For the whole of it, predict with --score-threshold 0.01."
    return found, [cut] if least > 0.05 else []


def _read_results(file: Path, truth: AnnotationTable) -> tuple[Detections, list[str]]:
    if read_head(file).startswith(b"{"):
        rows = _unwrapped(decode_json(file, _WrappedResults, "a COCO results file"))
    else:
        rows = decode_json(file, list[_NamedResult], "a COCO results file")
    numbers, scores = np.array([row.bbox for row in rows]).reshape(-1, 4), np.array([row.score for row in rows])
    _check_finite(numbers, scores)
    readings = Readings(_image_readings(rows, truth), _class_readings(rows, truth), BOX_READINGS, numbers, scores)
    found, notes = best_reading(truth, readings)
    if len(found) < len(rows):  # Only the usual reading can leave ids unknown.
        _refuse_unknown_ids(rows, next(iter(readings.labels.values())), truth)
    check_agreement(truth, found, classes_are_named=all(row.category_name for row in rows))
    return found, notes


def _refuse_unknown_ids(rows: list[_NamedResult], labels: np.ndarray, truth: AnnotationTable) -> None:
    for row, label in zip(rows, labels.tolist(), strict=True):
        if label < 0 and not row.category_name:
            known = [f"{value} = {name}" for value, name in zip(_category_ids(truth), truth.classes, strict=True)]
            raise ValueError(f"category_id {row.category_id} is not one of the data's ({first_few(known, 5)}).")


def _unwrapped(results: _WrappedResults) -> list[_NamedResult]:
    """The rows, each with the file and class names that the wrapper gives its ids."""
    files = {id_text(image.id): image.file_name for image in results.images}
    names = {id_text(each.id): id_text(each.name) for each in results.categories if each.name is not None}
    for row in results.annotations:
        row.file_name = row.file_name or files.get(id_text(row.image_id))
        row.category_name = row.category_name or names.get(id_text(row.category_id))
    return results.annotations


def _image_readings(rows: list[_NamedResult], truth: AnnotationTable) -> dict[str, np.ndarray]:
    """Each way of finding the rows' images that finds them all. A file's name leaves no doubt."""
    files = [row.file_name for row in rows if row.file_name]
    if len(files) == len(rows) and (places := _places_of_files(files, truth)).min(initial=0) >= 0:
        return {"the file's name": places}
    ids = [row.image_id for row in rows]
    readings = {"the data's own id": _places(ids, _image_index(truth))}
    if truth.category_ids:
        readings["the file's stem"] = _places(ids, _stem_index(truth, as_numbers=True))
    possible = {name: places for name, places in readings.items() if (places >= 0).all()}
    return possible or {"": _all_known(ids, readings["the data's own id"])}


def _class_readings(rows: list[_NamedResult], truth: AnnotationTable) -> dict[str, np.ndarray]:
    """Each way of finding the rows' classes that finds them all. A class's name leaves no doubt."""
    named = np.array([bool(row.category_name) for row in rows], bool)
    by_name = _labels_of_names([row.category_name for row in rows if row.category_name], truth)
    own_ids = _category_ids(truth)
    usual = "the data's own ids" if truth.category_ids else "1 to C in order of name"
    indexes = {usual: {str(value): label for label, value in enumerate(own_ids)}}
    if truth.category_ids:
        order = sorted(range(len(own_ids)), key=lambda label: str(own_ids[label]).zfill(20))
    else:
        order = [truth.classes.index(name) if name in truth.classes else -1 for name in truth.listed_classes]
    for first in (1, 0):
        numbered = enumerate(order or range(len(own_ids)), first)
        indexes[f"places in the data's list of classes, from {first}"] = {str(n): label for n, label in numbered}

    ids = [row.category_id for row in rows]
    readings = {name: look_up(ids, index) for name, index in indexes.items()}
    possible = {name: labels for name, labels in readings.items() if (labels[~named] >= 0).all()}
    for labels in readings.values():
        labels[named] = by_name
    # The usual reading stays first even where it leaves ids unknown, so that another must prove itself.
    return {usual: readings[usual]} | possible


def _write_results(file: Path, truth: AnnotationTable, found: Detections) -> None:
    names = [int(name) if truth.integer_ids else name for name in truth.names.tolist()]
    ids = _category_ids(truth)
    columns = (found.images, found.labels, to_xywh(found.boxes), found.scores)
    rows = [
        _Result(names[image], ids[label], box, score, truth.classes[label])
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_atomic(file, msgspec.json.encode(rows))
