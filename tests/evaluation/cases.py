"""Random truth and detections on a coarse grid, so that equal scores and IoUs right on a threshold are common."""

from dataclasses import replace

import numpy as np

from detect.evaluation import Detections
from detect.structures.table import AnnotationTable


def random_case(seed, images=6, most=12, crowd=0.0, difficult=0.0):
    random = np.random.default_rng(seed)

    def boxes(count):
        corners = random.integers(0, 5, (count, 2))
        return np.hstack([corners, corners + random.integers(1, 8, (count, 2))]) * 16.0

    counts = random.integers(0, most, images)
    labels = [random.integers(0, 2, count) for count in counts]
    truth = AnnotationTable.from_boxes("abc", [(200, 200)] * images, [boxes(count) for count in counts], labels)
    rows = len(truth.boxes)
    truth = replace(truth, crowd=random.random(rows) < crowd, difficult=random.random(rows) < difficult)
    total = 3 * images * most
    scores = random.integers(0, 30, total) / 30
    return truth, Detections(random.integers(0, images, total), boxes(total), scores, random.integers(0, 3, total))


def one_image(boxes, found, **flags):
    """Truth of one class, and detections from the highest score down."""
    truth = AnnotationTable.from_boxes("a", [(200, 200)], [boxes], [[0] * len(boxes)])
    truth = replace(truth, **{name: np.array(values, bool) for name, values in flags.items()})
    return truth, Detections(np.zeros(len(found)), found, -np.arange(len(found)), np.zeros(len(found)))
