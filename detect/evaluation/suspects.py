"""Ranking the labels that are likely to be wrong, from a model's detections on the labelled images.

Every overlap of a detection with a label has three explanations: the label is good, loose, or of the wrong class.
A detection may also be false, or be of an object that nobody labelled. How far the model's scores and boxes can be
trusted is fitted on the data itself, so the explanations become chances that can be ranked together.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from detect.evaluation.matching import FALSE, HIT, match, overlaps
from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable

ERROR_RATE = 0.02  # of each kind, as a share of the labels, before any evidence
LEAST_CHANCE = 0.01
DUPLICATE_IOU = 0.8  # Two labels that overlap more than this begin to look like one object.
_LEAST_IOU = 0.1  # under which a detection says nothing about a label
_SAME_OBJECT_IOU = 0.35
_LOOSE_SPREADS = 0.25, 0.2  # how far a loose label's centre and size are off, as shares of its object's size
_UNDETECTED = 0.002  # the weight of "the model did not see it", as an explanation of a label
_ROUNDS = 10


@dataclass(frozen=True)
class Suspects:
    """S likely errors, the likeliest first."""

    kinds: np.ndarray  # str [S] "missing", "wrong_class", "loose", "duplicate" or "class_name"
    scores: np.ndarray  # float [S] in 0..1
    images: np.ndarray  # int64 [S]
    boxes: np.ndarray  # float [S, 4] the label's; or, where one is missing, the detection's
    rows: np.ndarray  # int64 [S] the label's row in the table, or -1
    other_boxes: np.ndarray  # float [S, 4] what speaks against it: a detection, or another label
    other_labels: np.ndarray  # int64 [S] the class of that

    def __len__(self) -> int:
        return len(self.scores)

    @staticmethod
    def ranked(parts: list["Suspects"]) -> "Suspects":
        """All the parts' suspects that are worth a look, in one order."""
        columns = {name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
        order = np.argsort(-columns["scores"], kind="stable")[: (columns["scores"] >= LEAST_CHANCE).sum()]
        return Suspects(**{name: column[order] for name, column in columns.items()})

    @staticmethod
    def of_labels(
        kind: str, truth: AnnotationTable, rows: np.ndarray, scores: np.ndarray, boxes: np.ndarray, labels: np.ndarray
    ) -> "Suspects":
        """Some `rows` of the table, with the `boxes` and `labels` that speak against them."""
        return Suspects(np.full(len(rows), kind), scores, truth.owners()[rows], truth.boxes[rows], rows, boxes, labels)


class _Pairs(NamedTuple):
    """P overlaps of a detection with a label, whatever their classes."""

    detections: np.ndarray
    rows: np.ndarray
    ious: np.ndarray


def find_suspects(truth: AnnotationTable, found: Detections, known: np.ndarray | None = None) -> Suspects:
    """Compare the labels with detections that were kept down to a low score.

    `known` is a [C] mask of the classes that the model was trained on. Labels of the others are taken as right.
    """
    pairs = _pairs(truth, found)
    outcomes = match(truth, found).outcomes
    odds = _odds_of_an_object(found, outcomes)
    is_same = found.labels[pairs.detections] == truth.labels[pairs.rows]
    is_judged = ~truth.crowd[pairs.rows] & (True if known is None else known[truth.labels[pairs.rows]])

    gaps = _edge_gaps(found.boxes[pairs.detections], truth.boxes[pairs.rows])
    is_hit = is_same & (outcomes[pairs.detections] == HIT) & (pairs.ious >= _SAME_OBJECT_IOU)
    tight = _density_if_right(gaps, found.select(pairs.detections), is_hit)
    explanations = {
        "right": np.where(is_same | ~is_judged, tight, 0),
        "loose": ERROR_RATE * _density_if_loose(gaps) * (is_same & is_judged),
        "wrong_class": ERROR_RATE / max(1, len(truth.classes) - 1) * tight * (~is_same & is_judged),
    }
    total = sum(explanations.values())
    # A second detection on a labelled object, or one inside a crowd, is no sign of a missing label.
    is_unlabelled = np.ones(len(found), bool)
    is_unlabelled[pairs.detections[pairs.ious >= _SAME_OBJECT_IOU]] = False
    missing = ERROR_RATE * odds * is_unlabelled
    paired, alone = _associate(pairs, odds[pairs.detections] * total / _UNDETECTED, 1 + missing)

    kinds, no_rows = np.full(len(found), "missing"), np.full(len(found), -1)
    chances = alone * missing / (1 + missing)
    parts = [Suspects(kinds, chances, found.images, found.boxes, no_rows, found.boxes, found.labels)]
    for kind in ("wrong_class", "loose"):
        chances = paired * explanations[kind] / np.maximum(total, 1e-300)
        best = _best_for_each_row(pairs.rows, chances)
        other = found.select(pairs.detections[best])
        parts.append(Suspects.of_labels(kind, truth, pairs.rows[best], chances[best], other.boxes, other.labels))
    return Suspects.ranked([*parts, _duplicates(truth)])


def distinct(suspects: Suspects, truth: AnnotationTable) -> Suspects:
    """Ranked suspects, of one model or of several, with only the likeliest for each label or unlabelled object."""
    is_first = np.zeros(len(suspects), bool)
    is_first[np.unique(suspects.rows, return_index=True)[1]] = True
    by_image = np.argsort(suspects.images, kind="stable")
    cuts = np.searchsorted(suspects.images[by_image], np.arange(1, len(truth)))
    boxes, labels = (np.split(each[by_image], cuts) for each in (suspects.other_boxes, suspects.other_labels))
    objects = AnnotationTable.from_boxes(truth.classes, truth.sizes, boxes, labels)
    is_new_object = np.ones(len(suspects), bool)
    is_new_object[by_image[_overlapping_rows(objects, _SAME_OBJECT_IOU).detections]] = False
    keep = np.where(suspects.rows >= 0, is_first, is_new_object)
    return Suspects(**{name: column[keep] for name, column in vars(suspects).items()})


def _overlapping_rows(table: AnnotationTable, least_iou: float) -> _Pairs:
    """Each row, with each earlier one that it overlaps."""
    rows = Detections(table.owners(), table.boxes, np.ones(len(table.boxes)), table.labels)
    pairs = _pairs(table, rows, least_iou)
    return _Pairs(*(column[pairs.detections > pairs.rows] for column in pairs))


def _pairs(truth: AnnotationTable, found: Detections, least_iou: float = _LEAST_IOU) -> _Pairs:
    truth, found = replace(truth, labels=np.zeros_like(truth.labels)), replace(found, labels=0 * found.labels)
    parts = [_Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for detections, counts, rows, ious in overlaps(truth, found, np.ones(len(truth.boxes), bool)):
        near = ious >= least_iou
        parts.append(_Pairs(np.repeat(detections, counts)[near], rows[near], ious[near]))
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _odds_of_an_object(found: Detections, outcomes: np.ndarray) -> np.ndarray:
    """[D] the odds that each detection is right, by Platt's scaling: a logistic curve fitted to the scores."""
    features = np.column_stack([np.ones(len(found)), _logit(found.scores)])
    counted = (outcomes == HIT) | (outcomes == FALSE)
    inputs, is_hit = features[counted], outcomes[counted] == HIT
    weights = prior = np.array([0.0, 1.0])  # With little data, the scores are taken as they are.
    for _ in range(3 * _ROUNDS):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        gradient = inputs.T @ (chances - is_hit) + weights - prior
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + np.eye(2)
        weights = weights - np.linalg.solve(curvature, gradient).clip(-1, 1)
    return np.exp((features @ weights).clip(-20, 20))


def _edge_gaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[P, 4] how far each edge is from the other box's, as a share of the two boxes' mean size."""
    sizes = (boxes[:, 2:] - boxes[:, :2] + others[:, 2:] - others[:, :2]).clip(min=1) / 2
    return (others - boxes).astype(np.float64) / np.tile(sizes, 2)


def _density_if_right(gaps: np.ndarray, found: Detections, is_hit: np.ndarray) -> np.ndarray:
    """[P] how usual each pair's [P, 4] gaps are for a good label. Sure and large detections must fit closer."""
    sides = (found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1).clip(min=1)
    features = np.column_stack([np.ones(len(found)), _logit(found.scores), np.log(sides / 64)])
    inputs, misfits = features[is_hit], np.log(np.abs(gaps[is_hit]).mean(axis=1) + 0.005)
    prior = np.array([np.log(0.05), 0, 0])
    weights = prior + np.linalg.solve(inputs.T @ inputs + np.eye(3), inputs.T @ (misfits - inputs @ prior))
    spreads = np.exp(features @ weights)[:, None]
    # Student's t with two degrees of freedom has long tails, since a model is often well off on just one edge.
    return ((2 + (gaps / spreads) ** 2) ** -1.5 / spreads).prod(axis=1)


def _density_if_loose(gaps: np.ndarray) -> np.ndarray:
    moves, growths = (gaps[:, 2:] + gaps[:, :2]) / 2, gaps[:, 2:] - gaps[:, :2]
    return (_normal(moves, 0, _LOOSE_SPREADS[0]) * _normal(growths, 0, _LOOSE_SPREADS[1])).prod(axis=1)


def _associate(pairs: _Pairs, weights: np.ndarray, alone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chances that [P] pairs belong together, and that [D] detections have no label, when each has one partner.

    `weights` and `alone` are their odds one by one. This is Williams and Lau's belief propagation (2014).
    """
    from_detections = 1 / alone[pairs.detections]
    for _ in range(_ROUNDS):
        claims = weights * from_detections
        label_totals = 1 + np.bincount(pairs.rows, claims)[pairs.rows]
        from_labels = weights / np.maximum(label_totals - claims, 1)
        totals = alone + np.bincount(pairs.detections, from_labels, len(alone))
        from_detections = 1 / np.maximum(totals[pairs.detections] - from_labels, 1)
    return claims / label_totals, alone / totals


def _duplicates(truth: AnnotationTable) -> Suspects:
    """The later of two labels that nearly coincide. Two classes may do so rightly, as a person and a coat."""
    later, earlier, ious = _overlapping_rows(truth, DUPLICATE_IOU)
    counts = ~truth.crowd[later] & ~truth.crowd[earlier]
    later, earlier, ious = later[counts], earlier[counts], ious[counts]
    chances = ((ious - DUPLICATE_IOU) / (1 - DUPLICATE_IOU)).clip(max=1)
    chances /= np.where(truth.labels[later] == truth.labels[earlier], 1, 2)
    best = _best_for_each_row(later, chances)
    other = earlier[best]
    return Suspects.of_labels("duplicate", truth, later[best], chances[best], truth.boxes[other], truth.labels[other])


def _best_for_each_row(rows: np.ndarray, chances: np.ndarray) -> np.ndarray:
    order = np.argsort(-chances, kind="stable")
    return order[np.unique(rows[order], return_index=True)[1]]


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(np.float64).clip(1e-4, 1 - 1e-4)
    return np.log(scores / (1 - scores))


def _normal(values: np.ndarray, mean: float | np.ndarray, spread: float) -> np.ndarray:
    return np.exp(-(((values - mean) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
