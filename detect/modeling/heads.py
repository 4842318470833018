"""Heads: from each level's map to a few numbers for each anchor. A network has one for classes and one for boxes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from detect.modeling.layers import Norm, conv_block


def per_anchor(levels: Sequence[Tensor], width: int) -> Tensor:
    """Each level's [B, anchors a cell * K, h, w] output -> [B, A, K] in the anchors' order, where K is `width`."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, width) for level in levels], 1)


class Head(nn.Module):
    """Maps [B, channels, h, w] -> [B, A, K].

    Args:
        bias: [K] what every anchor says before training.
        decode: turns the output into what it stands for. A class head's takes [..., K] logits to [..., C] scores,
            and a box head's takes [..., K] outputs and their anchors to boxes.
    """

    def __init__(self, bias: Tensor, decode: Callable[..., Tensor]) -> None:
        super().__init__()
        self.width, self.decode = len(bias), decode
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
        return per_anchor([self.predict(level, features) for level, features in enumerate(maps)], self.width)


class RetinaNetHead(Head):
    """A tower and an output convolution, shared by all levels.

    Args:
        channels: of each level's map.
        per_cell: the anchors in a cell of each level.
        bias, decode: see `Head`.
        width, depth: the tower's channels and its number of convolutions.
        norm: what follows each of them.
    """

    def __init__(
        self,
        channels: Sequence[int],
        per_cell: Sequence[int],
        bias: Tensor,
        decode: Callable[..., Tensor],
        width: int,
        depth: int,
        norm: Norm = "group",
    ) -> None:
        super().__init__(bias, decode)
        # SSD's levels differ in channels and in anchors a cell; they share what they can.
        self.project = nn.ModuleList(nn.Identity() if n == width else nn.Conv2d(n, width, 1) for n in channels)
        self.tower = nn.Sequential(*(conv_block(width, width, norm=norm) for _ in range(depth)))
        counts = sorted(set(per_cell))
        self.output_of = [counts.index(count) for count in per_cell]
        for count in counts:
            self.add_output(width, count)

    def predict(self, level: int, features: Tensor) -> Tensor:
        return self.outputs[self.output_of[level]](self.tower(self.project[level](features)))


class SSDHead(Head):
    """One convolution for each level. The arguments are those of `RetinaNetHead`, with no tower."""

    def __init__(
        self, channels: Sequence[int], per_cell: Sequence[int], bias: Tensor, decode: Callable[..., Tensor]
    ) -> None:
        super().__init__(bias, decode)
        for inputs, count in zip(channels, per_cell, strict=True):
            self.add_output(inputs, count)

    def predict(self, level: int, features: Tensor) -> Tensor:
        return self.outputs[level](features)
