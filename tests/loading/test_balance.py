import numpy as np

from detect.loading.balance import crop_weights, draw_evenly, repeat_factors
from detect.loading.crops import choose_window
from detect.structures.table import AnnotationTable

BOX = [1, 1, 9, 9]


def table(labels):
    boxes = [np.reshape([BOX] * len(each), (-1, 4)) for each in labels]
    return AnnotationTable.from_boxes(["common", "rare", "absent"], [(64, 64)] * len(labels), boxes, labels)


def test_an_image_is_repeated_by_its_rarest_class():
    labels = [[0, 0]] * 47 + [[0, 1, 1], [], []]
    np.testing.assert_allclose(repeat_factors(table(labels)), [1] * 47 + [5, 1, 1])  # 5 is the root of 0.5 / 0.02


def test_each_image_is_drawn_its_share_of_times():
    random = np.random.default_rng(0)
    factors = random.uniform(1, 6, 40)
    counts = np.array([np.bincount(draw_evenly(factors, random), minlength=40) for _ in range(500)])
    assert (counts.sum(1) == 40).all() and np.abs(counts - factors / factors.mean()).max() < 1
    np.testing.assert_allclose(counts.mean(0), factors / factors.mean(), atol=0.08)
    assert sorted(draw_evenly(np.ones(40), random)) == [*range(40)]


def test_crops_go_to_the_rare_object_more_often():
    weights = crop_weights(table([[0, 1], [0] * 15]))[:2]
    boxes, random = np.array([[10.0, 10, 20, 20], [1980, 10, 1990, 20]]), np.random.default_rng(0)
    lefts = np.array([choose_window((2000, 100), (64, 64), boxes, random, weights)[0] for _ in range(1000)])
    assert 3 < (lefts >= 1926).sum() / (lefts <= 10).sum() < 5  # 4 is the root of 16 common objects to 1
