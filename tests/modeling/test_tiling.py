import pytest
import torch
from torch import nn

from detect.build import build_network
from detect.config import load_config
from detect.modeling.tiling import maps_in_tiles
from detect.user_parts import UserParts


class LocalBackbone(nn.Module):
    """Each of its features depends on the 31 pixels to either side, and on no others."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(3, 3, 3, 2, 1) for _ in range(5))
        self.most_pixels = 0

    def forward(self, images):
        self.most_pixels = max(self.most_pixels, images[0, 0].numel())
        return [images := stage(images) for stage in self.stages][2:]


@pytest.mark.parametrize("size", [(64, 64), (160, 288), (131, 257), (20, 300)])
@torch.no_grad()
def test_tiles_give_the_maps_of_one_pass(size):
    backbone, images = LocalBackbone(), torch.rand(2, 3, *size)
    tiled = maps_in_tiles(backbone, images, core=64, margin=32)
    assert backbone.most_pixels <= 128**2
    torch.testing.assert_close(tiled, backbone(images))


@torch.no_grad()
def test_a_network_tiles_a_huge_input_unasked():
    config = load_config(overrides={"model.channels": 16})
    network = build_network(config, ["a"], UserParts(backbone=LocalBackbone())).eval()
    images = torch.randint(256, (1, 3, 2080, 2112), dtype=torch.uint8)
    tiled = network(images)
    assert network.backbone.body.most_pixels < 2048**2
    assert tiled["logits"].shape[1] == len(network.anchors((2112, 2080)).boxes)
    network.size = 2112, 2080
    torch.testing.assert_close(tiled, network(images))
    assert network.backbone.body.most_pixels == 2112 * 2080
