"""Detections as JSON: COCO results, as many tools write them, and the output of `detect predict`."""

from pathlib import Path

import msgspec
import numpy as np

from detect.evaluation.conventions import BOX_READINGS, Readings, best_reading, check_agreement
from detect.evaluation.lookup import (
    all_known,
    check_finite,
    image_index,
    labels_of_names,
    places_of_files,
    places_of_ids,
    stem_index,
)
from detect.evaluation.results import Detections, to_xywh
from detect.structures.table import AnnotationTable
from detect.utils.files import write_atomic
from detect.utils.json_ids import Id, decode_json, id_text, look_up
from detect.utils.limits import read_head
from detect.utils.paths import common_tail
from detect.utils.text import first_few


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


def _category_ids(truth: AnnotationTable) -> list[int | str]:
    """The COCO file's own ids, and unused numbers for classes that it lacks; for other data, 1 to C."""
    own = truth.category_ids or (None,) * len(truth.classes)
    last = max((int(value) for value in own if str(value).isdecimal() and value is not None), default=0)
    return [last + label + 1 if value is None else value for label, value in enumerate(own)]


def read_predictions(file: Path, truth: AnnotationTable) -> tuple[Detections, list[str]]:
    entries = [each for each in decode_json(file, list[_Prediction], "`detect predict`'s JSON") if each.frame is None]
    places = places_of_files([entry.file for entry in entries], truth)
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
    check_finite(boxes, scores)
    labels = labels_of_names([each.name for _, each in rows], truth)
    found = Detections(np.array([place for place, _ in rows]), boxes, scores, labels).select(labels >= 0)
    least = scores.min(initial=1)
    cut = f"No score is under {least:.2f}, which lowers AP. For the whole of it, predict with --score-threshold 0.01."
    return found, [cut] if least > 0.05 else []


def read_results(file: Path, truth: AnnotationTable) -> tuple[Detections, list[str]]:
    if read_head(file).startswith(b"{"):
        rows = _unwrapped(decode_json(file, _WrappedResults, "a COCO results file"))
    else:
        rows = decode_json(file, list[_NamedResult], "a COCO results file")
    numbers, scores = np.array([row.bbox for row in rows]).reshape(-1, 4), np.array([row.score for row in rows])
    check_finite(numbers, scores)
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
    if len(files) == len(rows) and (places := places_of_files(files, truth)).min(initial=0) >= 0:
        return {"the file's name": places}
    ids = [row.image_id for row in rows]
    readings = {"the data's own id": places_of_ids(ids, image_index(truth))}
    if truth.category_ids:
        readings["the file's stem"] = places_of_ids(ids, stem_index(truth, as_numbers=True))
    possible = {name: places for name, places in readings.items() if (places >= 0).all()}
    return possible or {"": all_known(ids, readings["the data's own id"])}


def _class_readings(rows: list[_NamedResult], truth: AnnotationTable) -> dict[str, np.ndarray]:
    """Each way of finding the rows' classes that finds them all. A class's name leaves no doubt."""
    named = np.array([bool(row.category_name) for row in rows], bool)
    by_name = labels_of_names([row.category_name for row in rows if row.category_name], truth)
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


def write_results(file: Path, truth: AnnotationTable, found: Detections) -> None:
    names = [int(name) if truth.integer_ids else name for name in truth.names.tolist()]
    ids = _category_ids(truth)
    columns = (found.images, found.labels, to_xywh(found.boxes), found.scores)
    rows = [
        _Result(names[image], ids[label], box, score, truth.classes[label])
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_atomic(file, msgspec.json.encode(rows))
