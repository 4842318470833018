"""COCO average precision. The figures are pycocotools', in time and memory that follow the number of boxes."""

from typing import Any, NamedTuple

import numpy as np

from detect.evaluation.matching import FALSE, HIT, IGNORED, overlaps
from detect.evaluation.results import Detections, Scores, to_xywh
from detect.structures.table import AnnotationTable

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0, 1, 101)
AREA_RANGES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


class _Pairs(NamedTuple):
    """The P pairs of a detection and an object that overlap enough to match at the lowest threshold."""

    detections: np.ndarray  # int64 [P]
    objects: np.ndarray  # int64 [P]
    ious: np.ndarray  # float64 [P]


def score_coco(truth: AnnotationTable, found: Detections, max_detections: int) -> Scores:
    """Score the best `max_detections` of each image and class."""
    found = _ranked(truth, found)
    found = found.select(_rank_within(_cells(truth, found)) < max_detections)
    pairs = _candidate_pairs(truth, found)
    found_areas = to_xywh(found.boxes)[:, 2:].prod(axis=1)

    precision, recall = {}, {}  # each [thresholds, classes], with NaN for a class that has no objects
    for name, (least, most) in AREA_RANGES.items():
        counted = ~truth.crowd & ~truth.difficult & (least <= truth.areas) & (truth.areas <= most)
        unmatched = np.where((least <= found_areas) & (found_areas <= most), FALSE, IGNORED)
        outcomes = _match(truth, found, pairs, counted, unmatched)
        positives = np.bincount(truth.labels[counted], minlength=len(truth.classes))
        curves = [_precision_and_recall(row, found.labels, positives) for row in outcomes]
        precision[name], recall[name] = map(np.array, zip(*curves, strict=True))

    overall = precision.pop("all")
    extra = {"ap50": _mean(overall[0]), "ap75": _mean(overall[5])}
    extra |= {f"ap_{name}": _mean(values) for name, values in precision.items()}
    extra["ar"] = _mean(recall["all"])
    per_class = {name: _mean(overall[:, label]) for label, name in enumerate(truth.classes)}
    return Scores("coco", _mean(overall) or 0.0, per_class, extra, images=len(truth))


def _mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return round(float(known.mean()), 10) if known.size else None  # rounded, so that a perfect score is exactly 1


def _ranked(truth: AnnotationTable, found: Detections) -> Detections:
    """The detections by class, from the highest score down. Equal scores rank by image id, as in pycocotools."""
    names = truth.names.tolist()
    ids: list[Any] = [int(name) for name in names] if truth.integer_ids else names
    image_ranks = np.argsort(sorted(range(len(ids)), key=ids.__getitem__))
    return found.select(np.lexsort((image_ranks[found.images], -found.scores, found.labels)))


def _cells(truth: AnnotationTable, found: Detections) -> np.ndarray:
    """[D] one number for each image and class. Only detections in the same cell compete for objects."""
    return found.images * len(truth.classes) + found.labels


def _rank_within(groups: np.ndarray) -> np.ndarray:
    """[K] for each item, how many earlier items are in its group."""
    order = np.argsort(groups, kind="stable")
    in_order = groups[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    return ranks


def _candidate_pairs(truth: AnnotationTable, found: Detections) -> _Pairs:
    parts = [np.zeros((2, 0), np.int64)]
    for detections, counts, objects, ious in overlaps(truth, found, np.ones(len(truth.boxes), bool)):
        close = ious >= IOU_THRESHOLDS[0] - 1e-6
        parts.append(np.stack([np.repeat(detections, counts)[close], objects[close]]))
    detections, objects = np.hstack(parts)

    # An IoU that is exactly on a threshold must round as pycocotools' does, which works from widths and heights.
    ours, theirs = to_xywh(found.boxes[detections]), to_xywh(truth.exact_boxes()[objects])
    ends = np.minimum(ours[:, :2] + ours[:, 2:], theirs[:, :2] + theirs[:, 2:])
    shared = (ends - np.maximum(ours[:, :2], theirs[:, :2])).prod(axis=1)
    own_areas = ours[:, 2:].prod(axis=1)
    unions = np.where(truth.crowd[objects], own_areas, own_areas + theirs[:, 2:].prod(axis=1) - shared)
    return _Pairs(detections, objects, shared / unions)


def _match(
    truth: AnnotationTable, found: Detections, pairs: _Pairs, counted: np.ndarray, unmatched: np.ndarray
) -> np.ndarray:
    """int8 [thresholds, D] each detection's outcome under COCO's greedy matching.

    From the highest score down, a detection takes the free object that it overlaps most. Objects in the [M] mask
    `counted` come first, and matching any other makes it IGNORED. One that matches nothing gets its [D] `unmatched`.
    """
    outcomes = np.tile(unmatched.astype(np.int8), (len(IOU_THRESHOLDS), 1))
    taken = np.zeros((len(IOU_THRESHOLDS), len(truth.boxes)), bool)

    # Cells do not affect each other, so one round matches the next detection of every cell at once.
    contenders, places = np.unique(pairs.detections, return_inverse=True)
    rounds = _rank_within(_cells(truth, found)[contenders])[places]
    # Each detection's objects are sorted from the least preferred to the most. Of equals, COCO takes the later.
    order = np.lexsort((pairs.objects, pairs.ious, counted[pairs.objects], pairs.detections, rounds))
    for part in np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1) if len(order) else ():
        detections, objects = pairs.detections[part], pairs.objects[part]
        allowed = (pairs.ious[part] >= IOU_THRESHOLDS[:, None]) & ~taken[:, objects]
        starts = np.flatnonzero(np.diff(detections, prepend=-1))
        choices = np.maximum.reduceat(np.where(allowed, np.arange(len(part)), -1), starts, axis=1)
        thresholds, columns = np.nonzero(choices >= 0)
        chosen = choices[thresholds, columns]
        outcomes[thresholds, detections[chosen]] = np.where(counted[objects[chosen]], HIT, IGNORED)
        taken[thresholds, objects[chosen]] = ~truth.crowd[objects[chosen]]  # a crowd takes any number of detections
    return outcomes


def _precision_and_recall(
    outcomes: np.ndarray, labels: np.ndarray, positives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The [D] outcomes and labels of ranked detections -> each class's [C] 101-point AP and [C] final recall."""
    scored = outcomes != IGNORED
    labels = labels[scored]
    # Only the hits matter: recall rises nowhere else, and precision is highest there.
    places = np.flatnonzero(outcomes[scored] == HIT)
    classes = labels[places]
    hits = np.arange(1, len(places) + 1) - np.searchsorted(classes, classes)
    precision = hits / (places + 1 - np.searchsorted(labels, classes))
    # Lowering each class beneath the one before keeps the running maximum from crossing between them.
    envelope = np.maximum.accumulate((precision - classes)[::-1])[::-1] + classes

    points_reached = np.searchsorted(RECALL_POINTS, hits / positives[classes], "right")
    points_before = np.where(hits == 1, 0, np.roll(points_reached, 1))
    sums = np.bincount(classes, envelope * (points_reached - points_before), len(positives))
    average = np.where(positives > 0, sums / len(RECALL_POINTS), np.nan)
    recall = np.bincount(classes, minlength=len(positives)) / np.where(positives > 0, positives, np.nan)
    return average, recall
