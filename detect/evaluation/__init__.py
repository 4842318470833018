"""VOC and COCO scores from plain arrays. Nothing here knows of a model or of a data folder."""

from detect.evaluation.files import read_detections, write_detections
from detect.evaluation.matching import FALSE, HIT, IGNORED, Matches, match
from detect.evaluation.metric import MeanAveragePrecision
from detect.evaluation.results import Detections, Scores
from detect.evaluation.scoring import METRICS, score

__all__ = [
    "FALSE",
    "HIT",
    "IGNORED",
    "METRICS",
    "Detections",
    "Matches",
    "MeanAveragePrecision",
    "Scores",
    "match",
    "read_detections",
    "score",
    "write_detections",
]
