import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from detect.config.anchor_fit import fit_anchors, reach
from detect.config.schema import AnchorConfig

SIZE = (320, 320)


def thin():
    random = np.random.default_rng(0)
    shapes = np.stack([random.uniform(60, 200, 400), random.uniform(6, 14, 400)], 1).astype(np.float32)
    shapes[::2] = shapes[::2, ::-1]
    return shapes


def tiny():
    return np.random.default_rng(0).uniform(5, 12, (400, 2)).astype(np.float32)


def test_reach_agrees_with_torchvisions_iou():
    objects = np.random.default_rng(0).uniform(2, 200, (500, 2)).astype(np.float32)
    shapes = AnchorConfig().shapes(SIZE)
    halves = torch.tensor(objects) / 2, torch.tensor(shapes).flatten(0, 1) / 2
    expected = (box_iou(*(torch.cat([-half, half], 1) for half in halves)).amax(1) >= 0.5).float().mean().item()
    assert 0.3 < expected < 0.95
    assert reach(objects, shapes) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["retinanet", "ssd"])
@pytest.mark.parametrize("objects", [thin(), tiny()], ids=["thin", "tiny"])
def test_fitted_anchors_reach_what_the_defaults_miss(kind, objects):
    anchors = AnchorConfig(kind=kind)
    fitted = fit_anchors(objects, anchors, SIZE)
    assert reach(objects, anchors.shapes(SIZE)) < 0.3
    assert reach(objects, fitted.shapes(SIZE)) > 0.9
    assert list(map(len, fitted.shapes(SIZE))) == list(map(len, anchors.shapes(SIZE)))
