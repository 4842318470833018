"""Pascal VOC average precision: 11-point (2007) and all-point (2010 on)."""

import numpy as np

from detect.evaluation.matching import match_at
from detect.evaluation.results import Detections, Scores, mean_of_known
from detect.structures.table import AnnotationTable

# Not exact tenths: the fourth is 0.30000000000000004. Published figures come from tools that round this way.
_RECALL_POINTS = np.arange(0, 1.1, 0.1)


def average_precision(precision: np.ndarray, recall: np.ndarray, eleven_point: bool) -> float:
    """The area under a precision-recall curve, with each precision raised to the best at any greater recall."""
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if eleven_point:
        return float(np.append(envelope, 0)[np.searchsorted(recall, _RECALL_POINTS)].mean())
    return round(float((envelope * np.diff(recall, prepend=0)).sum()), 14)  # So that a perfect score is exactly 1.


def score_voc(truth: AnnotationTable, found: Detections, metric: str) -> Scores:
    at_50, at_75 = (
        [
            average_precision(*matches.curve(label)[1:], metric == "voc07") if positives else None
            for label, positives in enumerate(matches.positives)
        ]
        for matches in match_at(truth, found, (0.5, 0.75))
    )
    extra = {"ap50": mean_of_known(at_50), "ap75": mean_of_known(at_75)}
    return Scores(metric, extra["ap50"] or 0.0, dict(zip(truth.classes, at_50, strict=True)), extra, len(truth))
