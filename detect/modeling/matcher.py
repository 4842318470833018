"""Deciding which object, if any, each anchor learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detect.boxes import area, intersection

BACKGROUND = -1
IGNORED = -2
ANY_OVERLAP = 1e-12
FORCED = 2.0  # added to the IoU of an object's best anchors, it outbids any plain overlap


@dataclass(frozen=True)
class Matcher:
    """Matches by IoU: background under `background_iou`, positive from `positive_iou`, ignored between.

    Every object also keeps the anchors that overlap it best, however little, unless another object's claim to the
    same anchor is as forced and has more overlap. Equal thresholds give SSD's rule.
    """

    background_iou: float = 0.4
    positive_iou: float = 0.5
    chunk_pairs: int = 2**22  # box-anchor pairs held at once, so memory does not grow with the boxes

    def __call__(
        self, anchors: Tensor, boxes: Tensor, images: Tensor, batch_size: int, level_sizes: Sequence[int] = ()
    ) -> Tensor:
        """[A, 4] anchors, a whole batch's [M, 4] boxes, and the [M] image that each is in -> int64 [B, A].

        Each result is a row of `boxes`, BACKGROUND or IGNORED. Boxes are listed rather than padded for each image,
        so one crowded image does not make the others cost as much.
        """
        best = anchors.new_zeros(batch_size, len(anchors))
        matches = torch.zeros_like(best, dtype=torch.int32)
        rows = torch.arange(len(boxes), dtype=torch.int32, device=anchors.device)
        anchor_areas = area(anchors)
        for chunk in self._chunks(anchors, boxes):
            overlap = intersection(boxes[chunk], anchors)
            ious = overlap.div_((area(boxes[chunk])[:, None] + anchor_areas).sub_(overlap))
            bids = self._bids(ious, anchors, level_sizes, boxes[chunk])
            owner = images[chunk, None].expand_as(bids)
            raised = best.scatter_reduce(0, owner, bids, "amax")
            winners = torch.where(bids == raised[images[chunk]], rows[chunk, None], len(boxes))
            first = torch.full_like(matches, len(boxes)).scatter_reduce_(0, owner, winners, "amin")
            matches, best = torch.where(raised > best, first, matches), raised
        matches.masked_fill_(best < self.positive_iou, IGNORED).masked_fill_(best < self.background_iou, BACKGROUND)
        return matches.long()

    def ignore_regions(self, matches: Tensor, anchors: Tensor, regions: Tensor, images: Tensor) -> Tensor:
        """Ignore the background anchors that lie half or more inside one of [R, 4] `regions`, such as a crowd."""
        inside = anchors.new_zeros(matches.shape)
        for chunk in self._chunks(anchors, regions):
            inside.index_add_(0, images[chunk], (intersection(regions[chunk], anchors) >= area(anchors) / 2).float())
        return matches.masked_fill((inside > 0) & (matches == BACKGROUND), IGNORED)

    def _bids(self, ious: Tensor, anchors: Tensor, level_sizes: Sequence[int], boxes: Tensor) -> Tensor:
        """Overwrite the [M, A] `ious` with the strength of each object's claim to each anchor."""
        return ious.add_(ious >= ious.amax(1, keepdim=True).clamp_(min=ANY_OVERLAP), alpha=FORCED)

    def _chunks(self, anchors: Tensor, boxes: Tensor) -> list[slice]:
        step = max(1, self.chunk_pairs // len(anchors))
        return [slice(start, start + step) for start in range(0, len(boxes), step)]
