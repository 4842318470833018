"""VOC and COCO scores from plain arrays. Nothing here knows of a model."""

from detect.data.table import AnnotationTable
from detect.errors import DetectError
from detect.evaluation.coco import score_coco
from detect.evaluation.files import read_detections, write_detections
from detect.evaluation.matching import FALSE, HIT, IGNORED, Matches, match
from detect.evaluation.results import Detections, Scores
from detect.evaluation.voc import score_voc

__all__ = [
    "FALSE",
    "HIT",
    "IGNORED",
    "METRICS",
    "Detections",
    "Matches",
    "Scores",
    "match",
    "read_detections",
    "score",
    "write_detections",
]

METRICS = ("voc07", "voc12", "coco")


def score(truth: AnnotationTable, found: Detections, metric: str, max_detections: int = 100) -> Scores:
    """Score detections under one of `METRICS`. `map` is 0 if there is no ground truth at all.

    `max_detections` is COCO's limit for each image and class, and grows to the most objects in one image.
    VOC scores every detection that it is given.
    """
    if metric not in METRICS:
        raise DetectError(f"The metric {metric!r} is not one of {', '.join(METRICS)}.")
    for name, values, count in (("image", found.images, len(truth)), ("label", found.labels, len(truth.classes))):
        if len(values) and not 0 <= values.min() <= values.max() < count:
            raise ValueError(f"a detection's {name} is outside 0..{count - 1}")
    if metric != "coco":
        return score_voc(truth, found, metric)
    return score_coco(truth, found, truth.detection_limit(max_detections))
