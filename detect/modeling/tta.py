"""Test-time augmentation: the network also sees each image mirrored, shrunk and enlarged.

It errs in other ways in each view, so a box that all of them vote on fits better. The views' outputs are joined as if
they were further levels of one pyramid, so the postprocess needs to know nothing of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.modeling.backbone import STRIDES
from detect.structures.anchors import Anchors
from detect.structures.scan import Scan

Size = tuple[int, int]  # (width, height)
Look = Callable[[Tensor], Scan]  # one pass of a network over [B, 3, H, W] images

ZOOM = Fraction(5, 4)


class View(NamedTuple):
    zoom: Fraction | None  # None keeps the size
    is_mirrored: bool

    def size(self, size: Size) -> Size:
        """The network's input for an image of `size`."""
        return size if self.zoom is None else (_zoomed(size[0], self.zoom), _zoomed(size[1], self.zoom))


def choose_views(may_mirror: bool, may_zoom: bool) -> list[View]:
    """The views beside the plain one. Each scale both ways would cost half as much again, for the same mean AP."""
    mirrored = [View(None, True)] if may_mirror else []
    zoomed = [View(1 / ZOOM, False), View(ZOOM, may_mirror)] if may_zoom else []
    return mirrored + zoomed


@dataclass(frozen=True)
class TTA:
    """Adds further views to the scan of some images.

    Args:
        views: those beside the plain one.
        mirror_deltas: [..., K] box outputs -> those of the mirrored boxes; the `mirror` of the head's box coding.
    """

    views: Sequence[View]
    mirror_deltas: Callable[[Tensor], Tensor]

    def __call__(self, look: Look, images: Tensor, plain: Scan) -> Scan:
        """`plain`, which is `look(images)`, followed by the other views. All anchors are in the pixels of `images`."""
        scores, deltas, anchors = zip(plain, *(self._scan(look, images, view) for view in self.views), strict=True)
        boxes = torch.cat([each.boxes for each in anchors])
        level_sizes = [count for each in anchors for count in each.level_sizes]
        return Scan(torch.cat(scores, 1), torch.cat(deltas, 1), Anchors(boxes, level_sizes))

    def _scan(self, look: Look, images: Tensor, view: View) -> Scan:
        width, height = images.shape[3], images.shape[2]
        seen_width, seen_height = view.size((width, height))
        if view.zoom is not None:
            images = F.interpolate(images.float(), (seen_height, seen_width), mode="bilinear")
        scores, deltas, anchors = look(images.flip(3) if view.is_mirrored else images)

        # Boxes are coded against their anchors, so they move and stretch with them.
        left, top, right, bottom = anchors.boxes.unbind(1)
        if view.is_mirrored:
            left, right = seen_width - right, seen_width - left
            deltas = self.mirror_deltas(deltas)
        left, right = left * width / seen_width, right * width / seen_width
        top, bottom = top * height / seen_height, bottom * height / seen_height
        return Scan(scores, deltas, anchors._replace(boxes=torch.stack([left, top, right, bottom], 1)))


def _zoomed(side: int, zoom: Fraction) -> int:
    """To the nearest whole cell, and down in a tie. An export's sides are symbols, which take only integer sums."""
    cells = side // STRIDES[-1]
    return (cells * zoom.numerator + (zoom.denominator - 1) // 2) // zoom.denominator * STRIDES[-1]
