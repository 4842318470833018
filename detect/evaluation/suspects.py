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
DUPLICATE_IOU = 0.7  # Two labels that overlap more than this begin to look like one object.
_LEAST_IOU = 0.1  # under which a detection says nothing about a label
_SAME_OBJECT_IOU = 0.5
_LOOSE_IOUS = 0.45, 0.2  # the mean and the spread of a loose label's IoU with its object
_UNDETECTED = 0.03  # the weight of "the model did not see it", as an explanation of a label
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

    tight = _density_if_right(found, pairs, is_same & (outcomes[pairs.detections] == HIT))
    explanations = {
        "right": np.where(is_same | ~is_judged, tight, 0),
        "loose": ERROR_RATE * _normal(pairs.ious, *_LOOSE_IOUS) * (is_same & is_judged),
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


def _density_if_right(found: Detections, pairs: _Pairs, is_hit: np.ndarray) -> np.ndarray:
    """[P] how usual each pair's IoU is for a good label. Sure and large detections are held to a closer fit."""
    sides = (found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1).clip(min=1)
    features = np.column_stack([np.ones(len(found)), _logit(found.scores), np.log(sides / 64)])[pairs.detections]
    misfits = np.log(1.02 - pairs.ious)
    inputs = features[is_hit & (pairs.ious >= _SAME_OBJECT_IOU)]
    outputs = misfits[is_hit & (pairs.ious >= _SAME_OBJECT_IOU)]
    prior = np.array([np.log(0.2), 0, 0])
    weights = prior + np.linalg.solve(inputs.T @ inputs + np.eye(3), inputs.T @ (outputs - inputs @ prior))
    spread = np.sqrt((((outputs - inputs @ weights) ** 2).sum() + 1) / (len(outputs) + 4))
    return _normal(misfits, features @ weights, spread) / np.exp(misfits)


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
    """The later of two labels that nearly coincide. Some classes always do, as a rider and a bicycle may."""
    labels = Detections(truth.owners(), truth.boxes, np.ones(len(truth.boxes)), truth.labels)
    later, earlier, ious = _pairs(truth, labels, DUPLICATE_IOU)
    counts = (later > earlier) & ~truth.crowd[later] & ~truth.crowd[earlier]
    later, earlier, ious = later[counts], earlier[counts], ious[counts]
    chances = ((ious - DUPLICATE_IOU) / (1 - DUPLICATE_IOU)).clip(max=1)
    chances /= np.where(truth.labels[later] == truth.labels[earlier], 1, 2)
    best = _best_for_each_row(later, chances)
    other = labels.select(earlier[best])
    return Suspects.of_labels("duplicate", truth, later[best], chances[best], other.boxes, other.labels)


def _best_for_each_row(rows: np.ndarray, chances: np.ndarray) -> np.ndarray:
    order = np.argsort(-chances, kind="stable")
    return order[np.unique(rows[order], return_index=True)[1]]


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(np.float64).clip(1e-4, 1 - 1e-4)
    return np.log(scores / (1 - scores))


def _normal(values: np.ndarray, mean: float | np.ndarray, spread: float) -> np.ndarray:
    return np.exp(-(((values - mean) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
