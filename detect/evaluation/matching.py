"""Which detections hit an object, by the VOC devkit's rules, for all images and classes at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable, offsets_of, ranges

HIT, FALSE, IGNORED = 1, 0, -1
_PAIRS_AT_ONCE = 2**16  # Bounds the memory, and keeps the temporaries in the cache.


@dataclass(frozen=True)
class Matches:
    """The fate of D detections at one IoU threshold."""

    outcomes: np.ndarray  # int8 [D] HIT, FALSE or IGNORED, in the detections' own order
    rows: np.ndarray  # int64 [D] the table row that each overlaps most, or -1 if none reaches the threshold
    ranked: list[np.ndarray]  # for each class, the indices of its detections from the highest score down
    positives: np.ndarray  # int64 [C] objects to find: those neither difficult nor crowd

    def curve(self, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(detection indices, precision, recall) down a class's ranking, without the ignored detections."""
        ranked = self.ranked[label]
        ranked = ranked[self.outcomes[ranked] != IGNORED]
        hits = np.cumsum(self.outcomes[ranked], dtype=np.int64)
        return ranked, hits / np.arange(1, len(hits) + 1), hits / max(self.positives[label], 1)


def match(truth: AnnotationTable, found: Detections, iou: float = 0.5) -> Matches:
    """Match detections to the truth.

    Each goes to the box of its class that it overlaps most, even one that a higher score has taken: then it is false.
    On a difficult box it is ignored; so is one that hits nothing and lies in a crowd region, as in COCO.
    """
    return match_at(truth, found, [iou])[0]


def match_at(truth: AnnotationTable, found: Detections, ious: Sequence[float]) -> list[Matches]:
    """`match` at several thresholds, for little more than the cost of one."""
    best, nearest = _best_overlaps(truth, found, ~truth.crowd)
    covered, _ = _best_overlaps(truth, found, truth.crowd)
    # A stable sort of small integers is a radix sort, and each class's scores then sort within the cache.
    by_class = np.argsort(found.labels.astype(np.min_scalar_type(len(truth.classes))), kind="stable")
    ends = offsets_of(np.bincount(found.labels, minlength=len(truth.classes)))
    ranked = [part[np.argsort(-found.scores[part], kind="stable")] for part in np.split(by_class, ends[1:-1])]
    order = np.concatenate(ranked)
    positives = np.bincount(truth.labels[~truth.difficult & ~truth.crowd], minlength=len(truth.classes))

    results = []
    for iou in ious:
        rows = np.where(best >= iou, nearest, -1)
        outcomes = np.where(covered >= iou, IGNORED, FALSE).astype(np.int8)
        near = order[rows[order] >= 0]
        outcomes[near[np.unique(rows[near], return_index=True)[1]]] = HIT
        outcomes[near[truth.difficult[rows[near]]]] = IGNORED
        results.append(Matches(outcomes, rows, ranked, positives))
    return results


def overlaps(
    truth: AnnotationTable, found: Detections, among: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Compare each detection with the rows (of the mask `among`) that share its image and class, in chunks.

    Yields the detections [K], the number of rows for each [K], and then those rows [P] and their overlaps [P].
    The overlap is the IoU; for a crowd, the share of the detection that lies inside it.
    """
    rows = np.flatnonzero(among)
    if not len(rows):
        return
    keys = (truth.owners() * len(truth.classes) + truth.labels)[rows]
    order = np.argsort(keys, kind="stable")
    rows = rows[order]
    cells, firsts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    wanted = found.images * len(truth.classes) + found.labels
    places = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
    detections = np.flatnonzero(cells[places] == wanted)
    starts, counts = firsts[places[detections]], sizes[places[detections]]
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1
    corners = np.ascontiguousarray(truth.exact_boxes().T)
    for part, start, count in zip(*(np.split(each, cuts) for each in (detections, starts, counts)), strict=True):
        if len(part):
            paired = rows[ranges(start, count)]
            x1, y1, x2, y2 = np.repeat(found.boxes[part].T.astype(np.float64), count, axis=1)
            left, top, right, bottom = corners.take(paired, axis=1)
            width, height = np.minimum(x2, right) - np.maximum(x1, left), np.minimum(y2, bottom) - np.maximum(y1, top)
            both = width.clip(min=0) * height.clip(min=0)
            area = (x2 - x1) * (y2 - y1)
            union = np.where(truth.crowd[paired], area, area + (right - left) * (bottom - top) - both)
            yield part, count, paired, np.divide(both, union, out=np.zeros_like(both), where=union > 0)


def _best_overlaps(truth: AnnotationTable, found: Detections, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[D] each detection's greatest overlap, and [D] the first row that has it."""
    best, nearest = np.full(len(found), -1.0), np.full(len(found), -1)
    for detections, counts, rows, values in overlaps(truth, found, among):
        starts = offsets_of(counts)[:-1]
        best[detections] = top = np.maximum.reduceat(values, starts)
        nearest[detections] = np.minimum.reduceat(np.where(values == np.repeat(top, counts), rows, len(among)), starts)
    return best, nearest
