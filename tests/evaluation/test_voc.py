import json

import pytest

from detect.data.dataset import load_split
from detect.evaluation import FALSE, HIT, IGNORED, METRICS, Detections, match, matching, read_detections, score
from tests.data.writers import as_detections
from tests.evaluation.cases import one_image, random_case
from tools.bench.scoring import loop_ap


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("metric", ["voc07", "voc12"])
def test_agrees_with_a_loop_over_detections(seed, metric, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 1 + 20 * seed)
    truth, found = random_case(seed, difficult=0.2)
    scores = score(truth, found, metric)
    expected = [loop_ap(truth, found, label, metric == "voc07") for label in range(2)]
    assert list(scores.per_class.values()) == [*map(pytest.approx, expected), None]
    assert scores.map == pytest.approx(sum(expected) / 2)
    strict = [loop_ap(truth, found, label, metric == "voc07", 0.75) for label in range(2)]
    assert scores.extra["ap75"] == pytest.approx(sum(strict) / 2)


def test_half_is_a_hit():
    assert match(*one_image([[0, 0, 10, 10]], [[0, 0, 10, 4.99], [0, 0, 10, 5]])).outcomes.tolist() == [FALSE, HIT]


def test_a_taken_box_still_attracts_its_best_detections():
    matches = match(*one_image([[0, 0, 10, 10], [0, 0, 10, 12]], [[0, 0, 10, 10]] * 2))
    assert (matches.outcomes.tolist(), matches.rows.tolist()) == ([HIT, FALSE], [0, 0])


def test_difficult_and_crowd_count_neither_way():
    boxes = [[0, 0, 10, 10], [50, 50, 200, 200], [60, 60, 70, 70]]
    found = [boxes[0], boxes[0], [90, 90, 99, 99], boxes[2], [20, 20, 30, 30]]
    matches = match(*one_image(boxes, found, difficult=[1, 0, 0], crowd=[0, 1, 0]))
    assert (matches.outcomes.tolist(), matches.positives.tolist()) == ([IGNORED] * 3 + [HIT, FALSE], [1])
    assert [each.tolist() for each in matches.curve(0)] == [[3, 4], [1, 0.5], [1, 1]]


def test_a_recall_of_three_tenths_misses_the_fourth_point():
    boxes = [[20 * i, 0, 20 * i + 9, 9] for i in range(10)]
    assert score(*one_image(boxes, boxes[:3]), "voc07").map == pytest.approx(3 / 11)
    assert score(*one_image(boxes, boxes[:3]), "voc12").map == pytest.approx(0.3)


@pytest.mark.parametrize("metric", METRICS)
def test_nothing_found_or_nothing_to_find(metric):
    truth, found = random_case(0)
    result = score(truth, Detections.concatenate([]), metric).to_json()
    assert (result["metric"], result["map"], result["per_class"]) == (metric, 0, {"a": 0, "b": 0, "c": None})
    json.dumps(result, allow_nan=False)
    assert score(*one_image([], found.boxes), metric).per_class == {"a": None}


def test_reference(real_data):
    root = real_data / "reference/voc07"
    truth = load_split(root, ["VOC2007/ImageSets/Main/test.txt"], open_images=False)
    scores = score(truth, read_detections(root / "detections", truth), "voc07")
    assert round(scores.map, 6) == 0.539744
    assert scores.per_class == pytest.approx(json.loads((root / "expected.json").read_text())["per_class"], abs=1e-4)
    some = truth.select(range(500))
    assert [score(some, as_detections(some), metric).map for metric in METRICS] == [1, 1, 1]
