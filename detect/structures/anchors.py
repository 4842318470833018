"""The anchors of one input size."""

from typing import NamedTuple

from torch import Tensor


class Anchors(NamedTuple):
    """A anchors, ordered by level, row, column and shape, as the heads' outputs are."""

    boxes: Tensor  # float32 [A, 4] xyxy, in input pixels
    level_sizes: list[int]  # how many of them each level has
