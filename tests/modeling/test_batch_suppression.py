import numpy as np
import pytest
import torch

from detect.modeling import batch_suppression
from detect.modeling.batch_suppression import suppress_batch
from detect.modeling.suppression import Suppression
from detect.structures.detections import Detections

CONTENTS = [(300, 300), (200, 120), (300, 300), (300, 250)]
ORIGINALS = [(300, 300), (1000, 600), (64, 80), (4000, 3000)]


def candidates(count, classes):
    """Jittered copies of a few objects. One image has few that pass, and one none; some lie outside, or are NaN."""
    random = torch.Generator().manual_seed(count)
    corners = 270 * torch.rand(4, 25, 2, generator=random) - 10
    boxes = torch.cat([corners, corners + 40], 2).repeat(1, count // 25, 1)
    boxes += 24 * torch.rand(4, count, 4, generator=random)
    scores = torch.rand(4, count, generator=random) ** 2
    scores[1, 30:], scores[2] = 0.001, 0
    boxes[0, ::17], scores[3, ::19] = torch.nan, torch.nan
    return Detections(boxes, scores, torch.randint(classes, (4, count), generator=random))


def assert_as_each_image_alone(settings, given, device):
    found = suppress_batch(settings, Detections(*(each.to(device) for each in given)), CONTENTS, ORIGINALS)
    arrays = Detections(*(each.numpy() for each in given))
    for image, (ours, content, original) in enumerate(zip(found, CONTENTS, ORIGINALS, strict=True)):
        alone = settings(arrays.select(image), content, original)
        np.testing.assert_array_equal(ours.scores, alone.scores, strict=True)
        np.testing.assert_array_equal(ours.labels, alone.labels, strict=True)
        np.testing.assert_allclose(ours.boxes, alone.boxes, rtol=1e-5, atol=1e-3, strict=True)
    return [len(each.scores) for each in found]


@pytest.mark.parametrize("voting", [False, True])
@pytest.mark.parametrize(
    ("count", "classes", "threshold", "iou", "most"),
    [(1500, 1, 0.01, 0.3, 100), (1500, 3, 0.0, 0.5, 20), (1200, 2, 0.01, 1.0, 700), (50, 2, 0.6, 0.0, 100)],
)
def test_a_batch_gives_what_each_image_gives_alone(count, classes, threshold, iou, most, voting, device, monkeypatch):
    monkeypatch.setattr(batch_suppression, "_VOTED_PAIRS", 100_000)
    counts = assert_as_each_image_alone(Suppression(threshold, iou, most, voting), candidates(count, classes), device)
    assert counts[0] > 0 == counts[2]


def test_no_candidates(device):
    assert assert_as_each_image_alone(Suppression(0.01, 0.5, 100, True), candidates(0, 1), device) == [0] * 4


def test_in_a_chain_of_overlapping_boxes_every_other_one_stays(device, monkeypatch):
    monkeypatch.setattr(batch_suppression, "_BLOCK", 15)
    boxes = torch.tensor([0.0, 0, 16, 16]) + torch.arange(40)[:, None] * torch.tensor([4, 0, 4, 0])
    chain = Detections(boxes, torch.linspace(0.9, 0.5, 40), torch.zeros(40, dtype=torch.int64))
    given = Detections(*(torch.stack([each] * 4) for each in chain))
    assert assert_as_each_image_alone(Suppression(0.01, 0.5, 100, False), given, device) == [20] * 4
