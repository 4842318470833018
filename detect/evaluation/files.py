"""Detections on disk: a folder of the VOC devkit's comp4 files, or a COCO results file."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from detect.data.classes import class_counts, class_key
from detect.data.formats.coco import Id, decode_json, id_text, look_up
from detect.data.limits import MAX_LIST_BYTES, read_text
from detect.data.problems import Findings
from detect.data.table import AnnotationTable
from detect.data.tree import stem_of
from detect.errors import DetectError
from detect.evaluation.results import Detections, to_xywh
from detect.files import write_atomic

_OWN_PREFIX = "comp4_det_test_"


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float
    category_name: str | None = None  # Ours: VOC and YOLO data have no category ids to agree on.


def read_detections(path: Path, truth: AnnotationTable) -> Detections:
    """Read a folder of comp4_det_*_CLASS.txt files, or a COCO results file. No image is opened."""
    path = Path(path).expanduser()
    if not path.exists():
        raise DetectError(f"The detections {path} do not exist.")
    findings = Findings(path if path.is_dir() else path.parent.absolute())
    images = _image_index(truth)
    parts = []
    if path.is_dir():
        for file, label in _class_files(path, truth).items():
            with findings.reading(str(file)):
                parts.append(_checked(_read_comp4(file, label, images)))
    else:
        with findings.reading(path.name):
            if path.name.startswith("comp") and path.suffix == ".txt":
                raise ValueError("name the folder that holds the comp4 files, not one of them.")
            parts.append(_checked(_read_results(path, truth, images)))
    findings.stop_on_faults()
    return Detections.concatenate(parts)


def write_detections(path: Path, truth: AnnotationTable, found: Detections) -> None:
    """Write a COCO results file if `path` ends in .json, and otherwise a folder with a comp4 file for each class."""
    path = Path(path).expanduser()
    (_write_results if path.suffix.lower() == ".json" else _write_comp4)(path, truth, found)


def _image_index(truth: AnnotationTable) -> dict[str, int]:
    """An image goes by its id; or, where that is clear, by its file's stem or by that stem as a number (000012: 12)."""
    stems = [stem_of(path) for path in truth.paths.tolist()]
    index: dict[str, int] = {}
    if not truth.category_ids:  # Beside a COCO file's own ids, a number could only mislead.
        index |= _unique([(stem.lstrip("0") or "0") if stem.isdecimal() else stem for stem in stems])
    return index | _unique(stems) | _unique(truth.names.tolist())


def _unique(keys: list[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _find_images(ids: list, index: dict[str, int]) -> np.ndarray:
    places = look_up(ids, index)
    if (places < 0).any():  # Perhaps file names, with their folders or suffixes.
        places = np.where(places < 0, look_up([stem_of(id_text(value)) for value in ids], index), places)
    if (places < 0).any():
        raise ValueError(
            f"{(places < 0).sum():,} detections are on images that the validation data lacks, such as "
            f"{ids[places.argmin()]!r}. Does data.val name the split that they were made on?"
        )
    return places


def _checked(found: Detections) -> Detections:
    if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
        raise ValueError("a score or a coordinate is NaN or infinite.")
    return found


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
    return Detections(_find_images(names, images), table[:, 1:], table[:, 0], np.full(len(table), label))


def _write_comp4(folder: Path, truth: AnnotationTable, found: Detections) -> None:
    names = truth.names.tolist()
    for label, class_name in enumerate(truth.classes):
        part = found.select(found.labels == label)
        values = np.column_stack([part.scores, part.boxes.astype(np.float64) + [1, 1, 0, 0]]).tolist()
        lines = (f"{names[image]} {' '.join(map(repr, row))}\n" for image, row in zip(part.images, values, strict=True))
        safe = re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda found: quote(found[0], safe=""), class_name)
        write_atomic(folder / f"{_OWN_PREFIX}{safe}.txt", "".join(lines))


def _category_ids(truth: AnnotationTable) -> list[int | str]:
    """The COCO file's own ids, and unused numbers for classes that it lacks; for other data, 1 to C."""
    own = truth.category_ids or (None,) * len(truth.classes)
    last = max((int(value) for value in own if str(value).isdecimal() and value is not None), default=0)
    return [last + label + 1 if value is None else value for label, value in enumerate(own)]


def _read_results(file: Path, truth: AnnotationTable, images: dict[str, int]) -> Detections:
    rows = decode_json(file, list[_Result], "a COCO results file")
    ids = _category_ids(truth)
    labels = look_up([row.category_id for row in rows], {str(value): label for label, value in enumerate(ids)})
    by_key = {class_key(name): label for label, name in enumerate(truth.classes)}
    by_name = {name: by_key.get(class_key(name), -1) for name in {row.category_name for row in rows} if name}
    for index, row in enumerate(rows):
        if row.category_name:
            labels[index] = by_name[row.category_name]  # -1 is a class with no ground truth, which has no AP.
        elif labels[index] < 0:
            known = ", ".join(f"{value} = {name}" for value, name in list(zip(ids, truth.classes, strict=True))[:5])
            raise ValueError(f"category_id {row.category_id} is not one of the data's ({known}, ...).")
    boxes = np.array([row.bbox for row in rows]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    places = _find_images([row.image_id for row in rows], images)
    return Detections(places, boxes, np.array([row.score for row in rows]), labels).select(labels >= 0)


def _write_results(file: Path, truth: AnnotationTable, found: Detections) -> None:
    names = [int(name) if truth.integer_ids else name for name in truth.names.tolist()]
    ids = _category_ids(truth)
    columns = (found.images, found.labels, to_xywh(found.boxes), found.scores)
    rows = [
        _Result(names[image], ids[label], box, score, truth.classes[label])
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_atomic(file, msgspec.json.encode(rows))
