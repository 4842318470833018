"""Telling which conventions another tool's detections follow, by how well each reading of them fits the objects.

Tools differ in what an image id, a category id and the four numbers of a box mean. Read the wrong way, correct
detections score about 0, and nothing else shows the mistake.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from detect.evaluation.matching import HIT, match
from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable

_SAMPLE = 2000  # The surest detections are enough to tell by.
_GOOD_SHARE = 0.2  # of those, which a reading must make hits to be believed
_CLEAR_RATIO = 3  # of the detections that only one of two readings makes hits, for it to win
_FEWEST_TO_JUDGE = 5

BoxReading = Callable[[np.ndarray, np.ndarray], np.ndarray]  # [D, 4] numbers and image sides -> [D, 4] xyxy


def _from_corner(numbers: np.ndarray) -> np.ndarray:
    return np.hstack([numbers[:, :2], numbers[:, :2] + numbers[:, 2:]])


def _from_centre(numbers: np.ndarray) -> np.ndarray:
    return np.hstack([numbers[:, :2] - numbers[:, 2:] / 2, numbers[:, :2] + numbers[:, 2:] / 2])


BOX_READINGS: dict[str, BoxReading] = {
    "x, y, width, height": lambda numbers, _: _from_corner(numbers),
    "two corners": lambda numbers, _: numbers,
    "a centre and a size": lambda numbers, _: _from_centre(numbers),
    "x, y, width, height in 0..1": lambda numbers, sides: _from_corner(numbers) * sides,
    "two corners in 0..1": lambda numbers, sides: numbers * sides,
    "a centre and a size in 0..1": lambda numbers, sides: _from_centre(numbers) * sides,
}


@dataclass(frozen=True)
class Readings:
    """The ways to read D rows, each under the words that describe it. The first of each is the usual one."""

    images: dict[str, np.ndarray]  # [D] indices into the table
    labels: dict[str, np.ndarray]  # [D] indices into its classes, or -1 for a class that it lacks
    boxes: dict[str, BoxReading]
    numbers: np.ndarray  # [D, 4]
    scores: np.ndarray  # [D]

    def read(self, truth: AnnotationTable, choice: tuple[str, str, str], rows: np.ndarray) -> Detections:
        images = self.images[choice[0]][rows]
        boxes = self.boxes[choice[2]](self.numbers[rows], np.tile(truth.sizes[images], 2))
        return Detections(images, boxes, self.scores[rows], self.labels[choice[1]][rows])


def best_reading(truth: AnnotationTable, readings: Readings) -> tuple[Detections, list[str]]:
    """The usual reading, unless another is clearly right; and a line for each way in which that one differs."""
    surest = _surest(truth, readings.scores)
    usual, *others = product(readings.images, readings.labels, readings.boxes)
    hits = {choice: _hits(truth, readings.read(truth, choice, surest)) for choice in (usual, *others)}
    choice = max(hits, key=lambda choice: hits[choice].sum())
    if not _clearly_better(hits[choice], hits[usual]):
        choice = usual
    found = readings.read(truth, choice, np.arange(len(readings.scores)))
    notes = [
        f"Read {what} as {chosen}: as {default}, {hits[usual].sum():,} of the {len(surest):,} surest detections are "
        f"hits, and this way {hits[choice].sum():,} are."
        for what, chosen, default in zip(("image_id", "category_id", "bbox"), choice, usual, strict=True)
        if chosen != default
    ]
    return found.select(found.labels >= 0), notes


def check_agreement(truth: AnnotationTable, found: Detections, classes_are_named: bool) -> None:
    """Raise ValueError where the detections' classes are plainly shuffled, or where none lies on any object."""
    surest = found.select(_surest(truth, found.scores))
    any_class = replace(truth, labels=np.zeros_like(truth.labels))

    def objects_under(detections: Detections) -> np.ndarray:
        return match(any_class, replace(detections, labels=np.zeros_like(detections.labels))).rows

    rows = objects_under(surest)
    if len(found) >= _FEWEST_TO_JUDGE and len(surest) and (rows < 0).all() and (objects_under(found) < 0).all():
        raise ValueError(
            f"none of the {len(found):,} detections overlaps an object by half, so the score would be 0. Do their "
            "image ids mean these images, and are their boxes in the pixels of the original images?"
        )
    if classes_are_named or not (rows >= 0).any():
        return
    # Each class of detection is given the class of the objects that it most often lies on.
    pairs = np.column_stack([surest.labels[rows >= 0], truth.labels[rows[rows >= 0]]])
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    mostly_on = dict(pairs[np.argsort(counts, kind="stable")].tolist())
    moved = replace(surest, labels=np.array([mostly_on.get(label, label) for label in surest.labels.tolist()]))
    is_shuffle = len(set(mostly_on.values())) == len(mostly_on)
    if is_shuffle and _clearly_better(_hits(truth, moved), _hits(truth, surest), _GOOD_SHARE):
        wrong = [(truth.classes[label], truth.classes[other]) for label, other in mostly_on.items() if label != other]
        raise ValueError(
            "its category ids disagree with the data's: "
            + "; ".join(f"the id of {name!r} lies on {other!r} objects" for name, other in wrong[:5])
            + ". Give each detection its class's name as category_name."
        )


def _surest(truth: AnnotationTable, scores: np.ndarray) -> np.ndarray:
    """The rows of the highest [D] scores, and no more of them than there are objects."""
    return np.argsort(-scores, kind="stable")[: min(len(truth.boxes), _SAMPLE)]


def _hits(truth: AnnotationTable, found: Detections) -> np.ndarray:
    hits, known = np.zeros(len(found), bool), found.labels >= 0
    if known.any():
        hits[known] = match(truth, found.select(known)).outcomes == HIT
    return hits


def _clearly_better(hits: np.ndarray, others: np.ndarray, least_gain: float = 0.0) -> bool:
    wins, losses = (hits & ~others).sum(), (others & ~hits).sum()
    is_good = hits.mean() >= _GOOD_SHARE if len(hits) else False
    return bool(is_good and wins > max(_CLEAR_RATIO * losses, least_gain * hits.sum(), 1))
