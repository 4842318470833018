"""Adaptive training sample selection (Zhang et al., 2020): each object sets its own IoU threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detect.modeling.matcher import ANY_OVERLAP, FORCED, Matcher


@dataclass(frozen=True)
class AdaptiveMatcher(Matcher):
    """An object's candidates are each level's `nearest[level]` anchors, by their centres.

    It takes those whose centre it contains and whose IoU reaches the candidates' mean plus one deviation. It also
    keeps its best candidate, so that a thing too thin to contain a centre is still taught.
    """

    background_iou: float = ANY_OVERLAP
    positive_iou: float = ANY_OVERLAP
    nearest: Sequence[int] = ()

    def _bids(self, ious: Tensor, anchors: Tensor, level_sizes: Sequence[int], boxes: Tensor) -> Tensor:
        xs, ys = ((anchors[:, :2] + anchors[:, 2:]) / 2).T.contiguous()
        left, top, right, bottom = boxes.T[:, :, None]
        distances = (xs - (left + right) / 2).square_().add_((ys - (top + bottom) / 2).square_())
        picks, start = [], 0
        for level, count in zip(distances.split(list(level_sizes), 1), self.nearest, strict=True):
            picks.append(level.topk(min(count, level.shape[1]), largest=False).indices + start)
            start += level.shape[1]
        candidates = torch.cat(picks, 1)
        own, xs, ys = ious.gather(1, candidates), xs[candidates], ys[candidates]
        good = own >= own.mean(1, keepdim=True) + own.std(1, keepdim=True)
        inside = (left < xs) & (xs < right) & (top < ys) & (ys < bottom)
        # A small object overlaps many anchors alike, to rounding. The first of them is the nearest.
        best = (own >= 0.999 * own.amax(1, keepdim=True)).byte().argmax(1, keepdim=True)
        highest = own.gather(1, best)
        bids = (own * (good & inside)).scatter_(1, best, highest + FORCED * (highest > 0))
        return ious.zero_().scatter_(1, candidates, bids)
