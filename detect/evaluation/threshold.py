"""The score threshold that suits a model. Focal scores run lower than softmax's, so no one number suits all."""

import numpy as np

from detect.evaluation.matching import HIT, IGNORED, match
from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable


def best_f1_threshold(truth: AnnotationTable, found: Detections) -> float | None:
    """The threshold with the best F1 over all classes at IoU 0.5, or None if no detection is a hit."""
    matches = match(truth, found)
    counted = np.flatnonzero(matches.outcomes != IGNORED)
    counted = counted[np.argsort(-found.scores[counted], kind="stable")]
    scores, hits = found.scores[counted].astype(np.float64), np.cumsum(matches.outcomes[counted] == HIT)
    if not hits.any():
        return None
    below = np.append(scores[1:], 0.0)
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + matches.positives.sum())
    best = np.argmax(np.where(scores > below, f1, -1))  # a threshold cannot part equal scores
    return float(scores[best] + below[best]) / 2
