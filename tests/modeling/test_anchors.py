import pytest
import torch
from torchvision.models.detection._utils import BoxCoder as TheirCoder
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import _default_anchorgen

from detect.build import build_network
from detect.config import load_config
from detect.structures.boxes import BoxCoder

SMALL = {"model.backbone": "test_resnet", "model.channels": 16}


def theirs(generator, network):
    width, height = network.size
    images = torch.zeros(1, 3, height, width)
    return generator(ImageList(images, [(height, width)]), network.eval().neck(network.backbone(images)))[0]


@pytest.mark.parametrize("size", [(256, 256), (333, 200)])
def test_retinanet_anchors_are_torchvisions_under_its_settings(size):
    keys = {"reference_size": None, "strides": "image_floor", "offset": 0, "rounded": True}
    network = build_network(load_config("retinanet.yaml", {**SMALL, "data.image_size": size, "anchors": keys}), ["a"])
    assert torch.equal(network.anchors().boxes, theirs(_default_anchorgen(), network))


def test_ssd300_anchors_are_torchvisions():
    network = build_network(load_config("voc_ssd300.yaml", SMALL), ["a"])
    assert network.anchors().level_sizes == [38**2 * 4, 19**2 * 6, 10**2 * 6, 5**2 * 6, 3**2 * 4, 4]
    assert len(network.anchors().boxes) == 8732
    scales = [size / 300 for size in (30, 60, 111, 162, 213, 264, 315)]
    ratios = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
    generator = DefaultBoxGenerator(ratios, scales=scales, steps=[8, 16, 32, 64, 100, 300], clip=False)
    torch.testing.assert_close(network.anchors().boxes, theirs(generator, network), atol=1e-3, rtol=0)


def test_anchors_scale_with_the_input():
    anchors = load_config("retinanet.yaml").anchors
    assert torch.tensor(anchors.shapes((640, 640))).allclose(2 * torch.tensor(anchors.shapes((320, 320))))


@pytest.mark.parametrize("count", [0, 500])
@pytest.mark.parametrize("variances", [(1.0, 1.0), (0.1, 0.2)])
def test_box_coding_is_torchvisions(variances, count):
    torch.manual_seed(0)
    boxes, anchors = (torch.rand(2, count, 2, 2) * 200 + 1).cumsum(2).flatten(2)
    ours, other = BoxCoder(variances), TheirCoder([1 / variances[0]] * 2 + [1 / variances[1]] * 2)
    torch.testing.assert_close(ours.encode(boxes, anchors), other.encode_single(boxes, anchors), atol=1e-3, rtol=1e-4)
    deltas = torch.randn(count, 4) * 3
    torch.testing.assert_close(ours.decode(deltas, anchors), other.decode_single(deltas, anchors), atol=1e-2, rtol=1e-4)


def test_decoding_wild_half_precision_output_stays_finite():
    boxes = BoxCoder().decode(torch.tensor([[0, 0, 6e4, torch.inf]]).half(), torch.tensor([[0.0, 0, 2000, 2000]]))
    assert boxes.dtype == torch.float32
    assert boxes.isfinite().all()
