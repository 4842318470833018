"""Heads: from each level's map to a few numbers for each anchor. A network has one for classes and one for boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detect.modeling.layers import conv_block


class Head(nn.Module):
    """Maps [B, channels, h, w] -> [B, A, K], with anchors ordered by level, row, column and shape."""

    def __init__(self, bias: Tensor) -> None:
        """`bias` [K] is what every anchor says before training."""
        super().__init__()
        self.width = len(bias)
        self.outputs = nn.ModuleList()
        self._bias = bias

    def add_output(self, channels: int, per_cell: int) -> None:
        conv = nn.Conv2d(channels, per_cell * self.width, 3, padding=1)
        nn.init.normal_(conv.weight, std=0.01)
        conv.bias = nn.Parameter(self._bias.repeat(per_cell))
        self.outputs.append(conv)

    def predict(self, level: int, features: Tensor) -> Tensor:
        """One level's map -> [B, per_cell * K, h, w]."""
        raise NotImplementedError

    def forward(self, maps: list[Tensor]) -> Tensor:
        levels = [self.predict(level, features).permute(0, 2, 3, 1) for level, features in enumerate(maps)]
        return torch.cat([cells.reshape(cells.shape[0], -1, self.width) for cells in levels], 1)


class RetinaNetHead(Head):
    """A tower and an output convolution, shared by all levels."""

    def __init__(self, channels: Sequence[int], per_cell: Sequence[int], bias: Tensor, width: int, depth: int) -> None:
        super().__init__(bias)
        # SSD's levels differ in channels and in anchors a cell; they share what they can.
        self.project = nn.ModuleList(nn.Identity() if n == width else nn.Conv2d(n, width, 1) for n in channels)
        self.tower = nn.Sequential(*(conv_block(width, width) for _ in range(depth)))
        counts = sorted(set(per_cell))
        self.output_of = [counts.index(count) for count in per_cell]
        for count in counts:
            self.add_output(width, count)

    def predict(self, level: int, features: Tensor) -> Tensor:
        return self.outputs[self.output_of[level]](self.tower(self.project[level](features)))


class SSDHead(Head):
    """One convolution for each level."""

    def __init__(self, channels: Sequence[int], per_cell: Sequence[int], bias: Tensor) -> None:
        super().__init__(bias)
        for inputs, count in zip(channels, per_cell, strict=True):
            self.add_output(inputs, count)

    def predict(self, level: int, features: Tensor) -> Tensor:
        return self.outputs[level](features)
