"""Scoring detections under any of the metrics."""

from detect.errors import DetectError
from detect.evaluation.coco import score_coco
from detect.evaluation.results import Detections, Scores
from detect.evaluation.voc import score_voc
from detect.structures.table import AnnotationTable

METRICS = ("voc07", "voc12", "coco")


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise DetectError(f"The metric {metric!r} is not one of {', '.join(METRICS)}.")


def score(truth: AnnotationTable, found: Detections, metric: str, max_detections: int = 100) -> Scores:
    """Score detections under one of `METRICS`. `map` is 0 if there is no ground truth at all.

    `max_detections` is COCO's limit for each image and class, and grows to the most objects in one image.
    VOC scores every detection that it is given.
    """
    check_metric(metric)
    for name, values, count in (("image", found.images, len(truth)), ("label", found.labels, len(truth.classes))):
        if len(values) and not 0 <= values.min() <= values.max() < count:
            raise ValueError(f"a detection's {name} is outside 0..{count - 1}")
    if metric == "coco":
        return score_coco(truth, found, truth.detection_limit(max_detections))
    return score_voc(truth, found, metric)
