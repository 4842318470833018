"""Assigners, which decide the object that each anchor learns, if any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from detect.structures.anchors import Anchors
from detect.structures.boxes import area, intersection, pairwise_iou
from detect.structures.ground_truth import GroundTruth

BACKGROUND = -1
IGNORED = -2
CHUNK_PAIRS = 2**22  # box-anchor pairs held at once, so that memory does not grow with the boxes

_BEST_ANCHOR_BONUS = 2.0  # Added to the IoU of an object's best anchor, it beats any plain overlap.


class Assigner(Protocol):
    def __call__(self, anchors: Anchors, truth: GroundTruth) -> Tensor:
        """int64 [B, A] for each image and anchor: a row of `truth.boxes`, BACKGROUND or IGNORED."""


@dataclass(frozen=True)
class IoUAssigner:
    """Assigns by fixed IoU thresholds, as RetinaNet does. Equal thresholds give SSD's rule.

    Every object also keeps the anchors that overlap it best, however little. If one anchor is the best of two objects,
    the one with more overlap gets it.

    Args:
        background_iou: an anchor that overlaps every object less than this is background.
        positive_iou: an anchor that overlaps an object this much learns it. Between the two it is ignored.
        chunk_pairs: how many box-anchor pairs to hold at once.
    """

    background_iou: float = 0.4
    positive_iou: float = 0.5
    chunk_pairs: int = CHUNK_PAIRS

    def __call__(self, anchors: Anchors, truth: GroundTruth) -> Tensor:
        scores, matches = _best_objects(anchors, truth, self._assignment_scores, self.chunk_pairs)
        matches.masked_fill_(scores < self.positive_iou, IGNORED)
        return matches.masked_fill_(scores < self.background_iou, BACKGROUND)

    def _assignment_scores(self, ious: Tensor, anchors: Anchors, boxes: Tensor) -> Tensor:
        highest = ious.amax(1, keepdim=True).clamp_(min=1e-12)  # An object that overlaps nothing has no best anchor.
        return ious.add_(ious >= highest, alpha=_BEST_ANCHOR_BONUS)


@dataclass(frozen=True)
class ATSSAssigner:
    """Adaptive training sample selection (Zhang et al., 2020), in which each object sets its own IoU threshold.

    An object's candidates are its nearest anchors on each level. It takes those whose centre it contains and whose IoU
    reaches the candidates' mean plus one standard deviation. It also keeps its best candidate, so that an object too
    thin to contain a centre is still learnt. All other anchors are background.

    Args:
        top_k: the number of candidates on every level, or a number for each level.
        chunk_pairs: how many box-anchor pairs to hold at once.
    """

    top_k: int | tuple[int, ...] = 9
    chunk_pairs: int = CHUNK_PAIRS

    def __call__(self, anchors: Anchors, truth: GroundTruth) -> Tensor:
        scores, matches = _best_objects(anchors, truth, self._assignment_scores, self.chunk_pairs)
        return matches.masked_fill_(scores <= 0, BACKGROUND)

    def _assignment_scores(self, ious: Tensor, anchors: Anchors, boxes: Tensor) -> Tensor:
        xs, ys = ((anchors.boxes[:, :2] + anchors.boxes[:, 2:]) / 2).T.contiguous()
        left, top, right, bottom = boxes.T[:, :, None]
        distances = (xs - (left + right) / 2).square_().add_((ys - (top + bottom) / 2).square_())
        candidates = self._nearest(distances, anchors.level_sizes)

        candidate_ious, xs, ys = ious.gather(1, candidates), xs[candidates], ys[candidates]
        thresholds = candidate_ious.mean(1, keepdim=True) + candidate_ious.std(1, keepdim=True)
        inside = (left < xs) & (xs < right) & (top < ys) & (ys < bottom)
        scores = candidate_ious * ((candidate_ious >= thresholds) & inside)

        # A small object overlaps many anchors alike, to rounding. The first of them is the nearest.
        is_highest = candidate_ious >= 0.999 * candidate_ious.amax(1, keepdim=True)
        best = is_highest.byte().argmax(1, keepdim=True)
        best_ious = candidate_ious.gather(1, best)
        scores.scatter_(1, best, best_ious + _BEST_ANCHOR_BONUS * (best_ious > 0))
        return ious.zero_().scatter_(1, candidates, scores)

    def _nearest(self, distances: Tensor, level_sizes: list[int]) -> Tensor:
        """[M, A] distances -> [M, K] the indices of each level's nearest anchors."""
        counts = (self.top_k,) * len(level_sizes) if isinstance(self.top_k, int) else self.top_k
        nearest, start = [], 0
        for level, count in zip(distances.split(level_sizes, 1), counts, strict=True):
            nearest.append(level.topk(min(count, level.shape[1]), largest=False).indices + start)
            start += level.shape[1]
        return torch.cat(nearest, 1)


def ignore_regions(matches: Tensor, anchors: Anchors, truth: GroundTruth) -> Tensor:
    """Ignore the background anchors, of [B, A] `matches`, that lie half or more inside a region such as a crowd."""
    regions_around = anchors.boxes.new_zeros(matches.shape)
    half_areas = area(anchors.boxes) / 2
    for chunk in _chunks(len(truth.regions), len(anchors.boxes), CHUNK_PAIRS):
        inside = intersection(truth.regions[chunk], anchors.boxes) >= half_areas
        regions_around.index_add_(0, truth.region_images[chunk], inside.float())
    return matches.masked_fill((regions_around > 0) & (matches == BACKGROUND), IGNORED)


def _best_objects(
    anchors: Anchors,
    truth: GroundTruth,
    assignment_scores: Callable[[Tensor, Anchors, Tensor], Tensor],
    chunk_pairs: int,
) -> tuple[Tensor, Tensor]:
    """For each image and anchor, the highest assignment score [B, A] and the first object that has it [B, A].

    `assignment_scores(ious, anchors, boxes)` may overwrite the [M, A] IoUs. The batch's boxes are one list rather than
    padded for each image, so one crowded image does not make the others cost as much.
    """
    boxes, images = truth.boxes, truth.images
    best = anchors.boxes.new_zeros(truth.batch_size, len(anchors.boxes))
    matches = torch.zeros_like(best, dtype=torch.int32)
    rows = torch.arange(len(boxes), dtype=torch.int32, device=best.device)
    for chunk in _chunks(len(boxes), len(anchors.boxes), chunk_pairs):
        scores = assignment_scores(pairwise_iou(boxes[chunk], anchors.boxes), anchors, boxes[chunk])

        owners = images[chunk, None].expand_as(scores)
        new_best = best.scatter_reduce(0, owners, scores, "amax")
        winners = torch.where(scores == new_best[images[chunk]], rows[chunk, None], len(boxes))
        first_winners = torch.full_like(matches, len(boxes)).scatter_reduce_(0, owners, winners, "amin")
        matches = torch.where(new_best > best, first_winners, matches)
        best = new_best
    return best, matches.long()


def _chunks(boxes: int, anchors: int, pairs: int) -> list[slice]:
    step = max(1, pairs // anchors)
    return [slice(start, start + step) for start in range(0, boxes, step)]
