"""Necks: from the backbone's three maps to one map for each level of anchors."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from detect.modeling.layers import conv_block


class Neck(nn.Module):
    """The backbone's [B, C, h, w] maps -> a map for each level."""

    channels: list[int]  # of each level's map
    takes_any_size: bool  # whether the same weights serve inputs of every size


class FeaturePyramid(Neck):
    """RetinaNet's FPN: P3 to P5 top-down, P6 from C5, and each further level from the one before.

    Args:
        inputs: the channels of the backbone's maps.
        width: the channels of every level.
        levels: how many there are.
    """

    takes_any_size = True

    def __init__(self, inputs: Sequence[int], width: int, levels: int = 5) -> None:
        super().__init__()
        self.channels = [width] * levels
        self.lateral = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in inputs)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in inputs)
        self.extra = nn.ModuleList(
            nn.Conv2d(width if index else inputs[-1], width, 3, 2, 1) for index in range(levels - len(inputs))
        )
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d) and conv.bias is not None:
                nn.init.kaiming_uniform_(conv.weight, a=1)
                nn.init.zeros_(conv.bias)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [conv(features) for conv, features in zip(self.lateral, maps, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            merged[index] = merged[index] + _enlarged(merged[index + 1], merged[index].shape[-2:])
        levels = [conv(features) for conv, features in zip(self.smooth, merged, strict=True)]
        for index, conv in enumerate(self.extra):
            levels.append(conv(F.relu(levels[-1]) if index else maps[-1]))
        return levels


class SSDNeck(Neck):
    """The backbone's own maps, then extra convolutions: 38, 19, 10, 5, 3 and 1 cells a side at 300 pixels.

    Args:
        inputs: the channels of the backbone's maps.
        width: the channels of the further levels.
        size: the input's (width, height), which decides the last convolution.
        levels: how many there are in all.
    """

    takes_any_size = False

    def __init__(self, inputs: Sequence[int], width: int, size: tuple[int, int], levels: int = 6) -> None:
        super().__init__()
        self.channels = [*inputs, *[width] * (levels - len(inputs))]
        self.extra = nn.ModuleList()
        for level in range(len(inputs), levels):
            # SSD ends with an unpadded convolution that takes a 3 x 3 map to a single cell.
            cells = {math.ceil(side / 2 ** (level + 2)) for side in size}
            stride, padding = (1, 0) if level == levels - 1 and cells == {3} else (2, 1)
            reduce = conv_block(self.channels[level - 1], width, kernel=1, padding=0)
            self.extra.append(nn.Sequential(reduce, conv_block(width, width, 3, stride, padding)))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels = list(maps)
        for block in self.extra:
            levels.append(block(levels[-1]))
        return levels


def _enlarged(features: Tensor, size: Sequence[int]) -> Tensor:
    """[B, C, h, w] -> [B, C, *size]. The two forms agree, but OpenCV 4 reads only the first from an exported graph."""
    if all(statically_known_true(2 * side == wanted) for side, wanted in zip(features.shape[-2:], size, strict=True)):
        return F.interpolate(features, scale_factor=2.0)
    return F.interpolate(features, size=size)
