from dataclasses import replace

import numpy as np
import pytest

from detect.evaluation import Detections
from detect.report.page import Tally
from detect.runs.analysis import ANALYSIS, CONFUSED_CLASSES, WORST_IMAGES, read_analysis, write_analysis
from detect.runs.mistakes import FALSE_KINDS, find_mistakes
from detect.structures.table import AnnotationTable


def square(x, side=10):
    return [x, 0, x + side, side]


@pytest.fixture
def scene():
    """Five cats, the last one difficult, and a detection of each kind."""
    truth = AnnotationTable.from_boxes(["cat", "dog"], [(200, 20)], [[square(x) for x in range(0, 100, 20)]], [[0] * 5])
    rows = [
        (square(0), 0.9, 0),  # a hit
        (square(1), 0.8, 0),  # on the same cat
        (square(20), 0.8, 1),  # the second cat, as a dog
        (square(45), 0.8, 0),  # a third of the third cat
        (square(150), 0.8, 1),  # nothing
        (square(80), 0.8, 0),  # the difficult cat
        (square(60), 0.1, 0),  # the fourth cat, under the threshold
    ]
    return replace(truth, difficult=np.arange(5) == 4), Detections([0] * len(rows), *zip(*rows, strict=True))


def test_each_kind_of_mistake(scene):
    truth, found = scene
    mistakes = find_mistakes(truth, found.select(np.arange(6)))
    assert mistakes.kinds.tolist() == ["hit", "duplicate", "wrong class", "poor box", "background", "ignored"]
    assert mistakes.unfound.tolist() == [False, True, True, True, False]
    assert mistakes.missed.tolist() == [False, False, False, True, False]


def test_the_stored_figures(scene, tmp_path):
    write_analysis(tmp_path, *scene, 0.5)
    analysis = read_analysis(tmp_path)
    cat, dog = analysis.classes
    assert cat.mistakes == {"wrong class": 0, "poor box": 1, "duplicate": 1, "background": 0, "missed": 1}
    tally = Tally.of([cat])
    assert (tally.precision, tally.recall, tally.f1) == pytest.approx((1 / 3, 1 / 4, 2 / 7))
    assert cat.precisions == [1.0] * 13 + [0.5] * 13 + [0.0] * 25 and dog.precisions == []
    assert analysis.confusion.counts == [[1, 1, 2], [0, 0, 0], [2, 1, 0]]
    assert [(image.false, image.unfound, image.jpeg) for image in analysis.worst] == [(4, 3, "")]


@pytest.mark.parametrize(("seed", "classes"), [(0, 1), (1, 4), (2, 50)])
def test_everything_is_counted_once(tmp_path, seed, classes):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 40, (60, 6, 2))
    boxes, labels = np.concatenate([corners, corners + 20], -1), random.integers(0, classes, (60, 6))
    truth = AnnotationTable.from_boxes([f"c{index}" for index in range(classes)], [(60, 60)] * 60, boxes, labels)
    rows = random.integers(0, 360, 500)
    guesses = np.where(random.random(500) < 0.7, truth.labels[rows], random.integers(0, classes, 500))
    found = Detections(rows // 6, truth.boxes[rows] + random.normal(0, 3, (500, 4)), random.random(500), guesses)
    write_analysis(tmp_path, truth, found, 0.3)
    analysis = read_analysis(tmp_path)
    counts, total = np.array(analysis.confusion.counts), Tally.of(analysis.classes)
    assert counts[:-1].sum() == total.objects == 360
    assert (
        counts[:, :-1].sum()
        == total.hits + sum(total.mistakes[kind] for kind in FALSE_KINDS)
        == (found.scores > 0.3).sum()
    )
    assert len(analysis.confusion.names) == min(classes, CONFUSED_CLASSES)
    for place, name in enumerate(analysis.confusion.names):
        tally = Tally.of([analysis.classes[truth.classes.index(name)]])
        assert (counts[place, place], counts[place].sum(), counts[:, place].sum()) == (
            tally.hits,
            tally.objects,
            tally.detections,
        )
    badness = [image.false + image.unfound for image in analysis.worst]
    assert len(badness) == WORST_IMAGES and badness == sorted(badness, reverse=True)


def test_no_detections_and_no_objects(scene, tmp_path):
    truth, found = scene
    write_analysis(tmp_path, truth, Detections.concatenate([]), None)
    assert read_analysis(tmp_path).classes[0].mistakes["missed"] == 4
    write_analysis(tmp_path, AnnotationTable.from_boxes(truth.classes, [(200, 20)], [[]], [[]]), found, None)
    assert Tally.of(read_analysis(tmp_path).classes).mistakes["background"] == 6


def test_size_does_not_follow_the_data(tmp_path):
    boxes = np.tile(square(0), (2000, 150, 1))
    truth = AnnotationTable.from_boxes(["a"], [(20, 20)] * 2000, boxes, np.zeros((2000, 150)))
    write_analysis(tmp_path, truth, Detections.concatenate([]), 0.5)
    assert (tmp_path / ANALYSIS).stat().st_size < 120_000
