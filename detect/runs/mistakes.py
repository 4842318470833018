"""Sorting a detector's mistakes into kinds, after Hoiem et al. (2012) and Bolya et al. (2020)."""

from dataclasses import dataclass, replace

import numpy as np

from detect.evaluation.matching import FALSE, HIT, match, match_at
from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable

FALSE_KINDS = ("wrong class", "poor box", "duplicate", "background")
KINDS = (*FALSE_KINDS, "missed")
NEAR_IOU = 0.1  # under this, a box has nothing to do with the object


@dataclass(frozen=True)
class Mistakes:
    """What became of D detections and M objects at IoU 0.5. Class C stands for nothing."""

    kinds: np.ndarray  # str [D] "hit", "ignored" or one of FALSE_KINDS
    rows: np.ndarray  # int64 [D] the object that each is on, or -1
    unfound: np.ndarray  # bool [M] to be found, and not hit
    missed: np.ndarray  # bool [M] unfound, with no wrong class or poor box to account for it
    pairs: np.ndarray  # int64 [P, 2] (true class, predicted class); each object and detection that counts is in one


def find_mistakes(truth: AnnotationTable, found: Detections) -> Mistakes:
    """Hits and false detections are those of VOC scoring. A false one takes the first kind that fits it."""
    strict, near = match_at(truth, found, (0.5, NEAR_IOU))
    any_class = match(
        replace(truth, labels=np.zeros_like(truth.labels)), replace(found, labels=np.zeros_like(found.labels))
    )
    tests = {
        "hit": strict.outcomes == HIT,
        "ignored": strict.outcomes != FALSE,
        "duplicate": strict.rows >= 0,
        "wrong class": any_class.rows >= 0,
        "poor box": near.rows >= 0,
    }
    kinds = np.select(list(tests.values()), list(tests), "background")
    hits, wrong = kinds == "hit", np.flatnonzero(kinds == "wrong class")
    unfound = ~truth.difficult & ~truth.crowd
    unfound[strict.rows[hits]] = False
    missed = unfound.copy()
    missed[any_class.rows[wrong]] = missed[near.rows[kinds == "poor box"]] = False

    # An unfound object is confused with the class of the surest detection on it.
    wrong = wrong[unfound[any_class.rows[wrong]]]
    wrong = wrong[np.argsort(-found.scores[wrong], kind="stable")]
    rows, firsts = np.unique(any_class.rows[wrong], return_index=True)
    nothing = len(truth.classes)
    true_class = np.where(hits, found.labels, nothing)
    true_class[wrong[firsts]] = truth.labels[rows]
    alone = truth.labels[np.setdiff1d(np.flatnonzero(unfound), rows)]
    pairs = np.column_stack([true_class, found.labels])[kinds != "ignored"]
    pairs = np.vstack([pairs, np.column_stack([alone, np.full_like(alone, nothing)])])
    objects = np.select([strict.rows >= 0, any_class.rows >= 0], [strict.rows, any_class.rows], near.rows)
    return Mistakes(kinds, objects, unfound, missed, pairs)
