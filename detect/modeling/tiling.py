"""Running a backbone over a very large input in tiles, since its first stages hold most of the memory."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from detect.modeling.backbone import STRIDES

ONE_PASS_PIXELS = 2048**2
CORE = 1536  # the side of the part of a tile whose features are kept
MARGIN = 192  # the pixels round it that are seen for context


def maps_in_tiles(
    backbone: Callable[[Tensor], list[Tensor]], images: Tensor, core: int = CORE, margin: int = MARGIN
) -> list[Tensor]:
    """[B, 3, H, W] images -> the maps that one pass would give, but for what lies further off than `margin`.

    This is U-Net's overlap-tile strategy (Ronneberger et al., 2015). Joining features, and not detections, leaves no
    seams to mend: the neck and the heads see the whole image. `core` and `margin` are multiples of the last stride.
    """
    rows = []
    for top, down in _spans(images.shape[2], core, margin):
        row = []
        for left, across in _spans(images.shape[3], core, margin):
            maps = backbone(images[:, :, down, across])
            row.append([_cut(each, stride, left, top, core) for each, stride in zip(maps, STRIDES, strict=True)])
        rows.append([torch.cat(level, 3) for level in zip(*row, strict=True)])
    return [torch.cat(level, 2) for level in zip(*rows, strict=True)]


def _spans(side: int, core: int, margin: int) -> Iterator[tuple[int, slice]]:
    """For each tile along one side: where its core starts within it, and the pixels that it sees."""
    for start in range(0, side, core):
        first = max(0, start - margin)
        yield start - first, slice(first, start + core + margin)


def _cut(features: Tensor, stride: int, left: int, top: int, core: int) -> Tensor:
    return features[:, :, top // stride : (top + core) // stride, left // stride : (left + core) // stride]
