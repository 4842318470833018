"""Comparing a run's validations: which weights are best, and whether the model has learnt anything."""

from dataclasses import replace

import numpy as np

from detect.evaluation import Detections, score
from detect.structures.table import AnnotationTable

_LEARNT_FOR_CERTAIN = 0.1  # An AP50 that chance never reaches.
_LEAST_AP50 = 0.005


def standard_error(truth: AnnotationTable) -> float:
    """About how far a mean AP on `truth` may be from the model's true one, for the few objects that it rests on.

    Each class's AP is taken as a proportion of its objects, whose variance is at most 1 / (4 n).
    """
    objects = np.bincount(truth.labels[~truth.difficult & ~truth.crowd])
    objects = objects[objects > 0]
    return float(np.sqrt(np.sum(0.25 / objects)) / max(len(objects), 1))


def is_no_better_than_chance(truth: AnnotationTable, found: Detections) -> bool:
    """Whether the detections would score about as well on the wrong images.

    A collapsed network gives the same boxes for every image, and in crowded photos some of those are hits.
    """
    own = score(truth, found, "voc12").map
    if own >= _LEARNT_FOR_CERTAIN:
        return False
    misplaced = replace(found, images=(found.images + len(truth) // 2) % len(truth))
    by_chance = 2 * score(truth, misplaced, "voc12").map * (len(truth) > 1)
    one_lucky_hit = 1 / max(len(truth.boxes), 1)
    return own <= by_chance + max(_LEAST_AP50, one_lucky_hit)
