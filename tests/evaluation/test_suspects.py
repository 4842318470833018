from dataclasses import replace

import numpy as np
import pytest

from detect.evaluation import Detections
from detect.evaluation.alike_names import alike_names
from detect.evaluation.suspects import Suspects, distinct, find_suspects
from detect.structures.table import AnnotationTable

BOXES = np.array([[0, 0, 50, 50], [100, 0, 150, 60], [0, 100, 70, 150]], float)


def table(boxes, labels, classes=("cat", "dog", "fox")):
    return AnnotationTable.from_boxes(classes, [(200, 200)] * len(boxes), boxes, labels)


def good_model(truth, seed=0):
    """Finds every object closely, and sees a faint false one in each image."""
    random, count = np.random.default_rng(seed), len(truth.boxes)
    boxes = truth.boxes + random.normal(0, 1.5, (count, 4))
    right = Detections(truth.owners(), boxes, random.uniform(0.6, 0.9, count), truth.labels)
    images = np.arange(len(truth))
    false = Detections(images, [[150, 150, 190, 190]] * len(truth), random.uniform(0.05, 0.3, len(truth)), 0 * images)
    return Detections.concatenate([right, false])


@pytest.mark.parametrize("seed", range(5))
def test_planted_errors_come_first_under_their_own_kinds(seed):
    boxes, labels = [BOXES.copy() for _ in range(40)], [[0, 1, 2] for _ in range(40)]
    found = good_model(table(boxes, labels), seed)
    boxes[1], labels[1] = BOXES[:2], [0, 1]
    labels[2] = [1, 1, 2]
    boxes[3][1] += [18, 0, 18, 0]
    boxes[4], labels[4] = np.vstack([BOXES, BOXES[0] + 0.5]), [0, 1, 2, 0]
    suspects = find_suspects(table(boxes, labels), found)
    first = sorted(zip(suspects.images[:4].tolist(), suspects.kinds, suspects.other_labels.tolist(), strict=False))
    assert first == [(1, "missing", 2), (2, "wrong_class", 0), (3, "loose", 1), (4, "duplicate", 0)]
    assert (np.diff(suspects.scores) <= 0).all() and (suspects.scores[4:] < 0.3).all()


def test_crowds_and_classes_that_the_model_lacks_are_not_blamed():
    truth = table([BOXES] * 40, [[0, 1, 2]] * 40)
    found = good_model(truth)
    found.labels[2] = 0  # It was never taught foxes, and takes this one for a cat.
    found.boxes[0] = [5, 5, 20, 20]  # one cat of a crowd
    truth = replace(truth, crowd=np.arange(120) == 0)
    assert 0 in find_suspects(truth, found).images
    assert 0 not in find_suspects(truth, found, known=np.array([True, True, False])).images


def test_no_detections_and_no_labels():
    truth = table([BOXES], [[0, 1, 2]])
    assert len(find_suspects(truth, Detections.concatenate([]))) == 0
    assert set(find_suspects(table([BOXES[:0]], [[]]), good_model(truth)).kinds) <= {"missing"}


def test_alike_names():
    counts = {"helmet": 30, "helmte": 1, "Hard-hats": 9, "hard hat": 10, "cat": 30, "car": 1, "horse": 9, "house": 8}
    counts |= {"limit 30": 30, "limit 50": 1, "size 1.5": 9, "size 15": 1, "glass": 4, "grass": 5}
    labels = np.repeat(np.arange(len(counts)), list(counts.values()))
    truth = table([np.tile(BOXES[0], (len(labels), 1))], [labels], list(counts))
    found = alike_names(truth)
    pairs = {
        truth.classes[labels[row]]: truth.classes[at] for row, at in zip(found.rows, found.other_labels, strict=True)
    }
    assert pairs == {"helmte": "helmet", "Hard-hats": "hard hat"}


def test_two_models_name_each_error_once():
    truth = table([BOXES] * 40, [[0, 1, 2]] * 40)
    flawed = table([BOXES[:2], *[BOXES] * 39], [[1, 1], *[[0, 1, 2]] * 39])
    both = Suspects.ranked([find_suspects(flawed, good_model(truth, seed)) for seed in (0, 1)])
    once = distinct(both, flawed)
    assert len(both) == 4 and sorted(once.kinds) == ["missing", "wrong_class"]
