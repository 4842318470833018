import numpy as np
import pytest

from detect.data.dataset import load_dataset
from detect.evaluation import Detections
from detect.evaluation.threshold import best_f1_threshold


def test_the_threshold_parts_hits_from_misses(shapes):
    truth = load_dataset(shapes).val
    count = len(truth.boxes)
    misses = Detections(truth.owners(), truth.boxes + 1000, np.linspace(0.05, 0.2, count), truth.labels)
    hits = Detections(truth.owners(), truth.boxes, np.linspace(0.4, 0.9, count), truth.labels)
    both = Detections(*(np.concatenate([vars(misses)[key], vars(hits)[key]]) for key in vars(hits)))
    assert best_f1_threshold(truth, both) == pytest.approx(0.3)
    assert best_f1_threshold(truth, misses) is None
