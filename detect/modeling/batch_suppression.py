"""NMS and voting on a whole batch of tensors. On a GPU this is quicker than `Suppression` on each image's arrays."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detect.modeling.suppression import Size, Suppression
from detect.modeling.voting import every_pair, iou, vote_in_batch
from detect.structures.detections import Detections

_BLOCK = 512  # candidates of an image that are compared with each other at once
_VOTED_PAIRS = 2**24  # bounds the memory of a vote


def suppress_batch(
    settings: Suppression, candidates: Detections, contents: Sequence[Size], originals: Sequence[Size]
) -> list[Detections]:
    """Tensors of [B, N] candidates -> the arrays that `settings` gives for each image, to rounding."""
    limits, sizes = (candidates.boxes.new_tensor(each).repeat(1, 2)[:, None] for each in (originals, contents))
    boxes = torch.minimum((candidates.boxes * (limits / sizes)).clamp(min=0), limits)
    valid = (candidates.scores > settings.least_score) & (boxes[..., 2:] > boxes[..., :2]).all(-1)
    # Images differ in their numbers of candidates, so the other rows stay, as filler with a score of 0.
    found = Detections(boxes.where(valid[..., None], 0), candidates.scores.where(valid, 0), candidates.labels)
    found = _best_first(found)
    kept = _survivors(found, settings)
    if settings.voting and kept.scores.numel():
        step = max(1, _VOTED_PAIRS // found.scores.numel())
        voted = [vote_in_batch(_part(kept, at, at + step), found) for at in range(0, kept.scores.shape[1], step)]
        kept = kept._replace(boxes=torch.minimum(torch.cat(voted, 1), limits))
    arrays = Detections(*(each.numpy(force=True) for each in kept))
    return [arrays.select((image, scores > 0)) for image, scores in enumerate(arrays.scores)]


def _survivors(found: Detections, settings: Suppression) -> Detections:
    """What NMS keeps of [B, N] candidates, which are sorted best first -> [B, D], with filler at the end."""
    kept = _part(found, 0, 0)
    for start in range(0, found.scores.shape[1], _BLOCK):
        block = _part(found, start, start + _BLOCK)
        passes = block.scores > settings.score_threshold
        is_free = passes & ~_suppresses(kept, block, settings.nms_iou).any(1)
        stays = _greedy(is_free, _suppresses(block, block, settings.nms_iou).triu_(1))
        block = block._replace(scores=block.scores * stays)
        both = Detections(*(torch.cat(pair, 1) for pair in zip(kept, block, strict=True)))
        kept = _part(_best_first(both), 0, settings.max_detections)
        # A box is only ever suppressed by a better one, so the search can stop once every image has enough.
        if (((kept.scores > 0).sum(1) == settings.max_detections) | ~passes[:, -1]).all():
            break
    return kept


def _greedy(is_free: Tensor, suppresses: Tensor) -> Tensor:
    """Which of the [B, N] free boxes greedy NMS keeps, given [B, N, N] which box would suppress which later one.

    Only a box that stays suppresses any. Each round settles at least one more, and a few usually settle all
    (Cluster-NMS; Zheng et al., 2021).
    """
    stays = is_free
    while True:
        before, stays = stays, is_free & ~(suppresses & stays[..., None]).any(1)
        if torch.equal(stays, before):
            return stays


def _suppresses(better: Detections, weaker: Detections, nms_iou: float) -> Tensor:
    """[B, D] and [B, N] boxes -> [B, D, N]."""
    down, across = every_pair(better, weaker)
    return (iou(down.boxes, across.boxes) > nms_iou) & (down.labels == across.labels) & (down.scores > 0)


def _best_first(found: Detections) -> Detections:
    order = found.scores.argsort(dim=1, descending=True, stable=True)
    return found.select((torch.arange(len(order), device=order.device)[:, None], order))


def _part(found: Detections, start: int, stop: int) -> Detections:
    return Detections(*(each[:, start:stop] for each in found))
