"""The widths and heights of the anchors in one cell of each level. No torch, so that data checks can use it."""

import math
from collections.abc import Sequence

Shapes = list[list[tuple[float, float]]]  # [level][anchor] -> (width, height)


def _shape(size: float, ratio: float) -> tuple[float, float]:
    """A box of area size² whose height / width is `ratio`."""
    return size / math.sqrt(ratio), size * math.sqrt(ratio)


def retinanet_shapes(
    sizes: Sequence[float], scales: Sequence[float], ratios: Sequence[float], rounded: bool = False
) -> Shapes:
    """One size a level, at every ratio and scale. `rounded` gives torchvision's whole-pixel sizes and corners."""
    if not rounded:
        return [[_shape(size * scale, ratio) for ratio in ratios for scale in scales] for size in sizes]
    levels = [[_shape(int(size * scale), ratio) for ratio in ratios for scale in scales] for size in sizes]
    return [[(2 * round(width / 2), 2 * round(height / 2)) for width, height in level] for level in levels]


def ssd_shapes(sizes: Sequence[float], ratios: Sequence[float], per_cell: Sequence[int]) -> Shapes:
    """Two squares a level (its size, and halfway to the next), then as many of `ratios` as `per_cell` leaves."""
    return [
        [_shape(size, 1), _shape(math.sqrt(size * larger), 1), *(_shape(size, ratio) for ratio in ratios[: count - 2])]
        for size, larger, count in zip(sizes[:-1], sizes[1:], per_cell, strict=True)
    ]
