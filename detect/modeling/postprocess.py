"""From every anchor's scores and deltas to a few boxes in each original image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from detect.modeling.voting import VOTER_SHARE, vote
from detect.structures.anchors import Anchors
from detect.structures.detections import Detections

Sizes = Sequence[tuple[int, int]]

_KEPT_AT_ONCE = 256  # bounds the memory of a vote


@dataclass(frozen=True)
class Postprocess:
    """A score threshold, the best `top_k` of each level, decoding, and then NMS within each class.

    Args:
        decode_boxes: ([..., K] outputs, [..., 4] anchors) -> [..., 4] boxes; a box head's or a `BoxCoder`'s `decode`.
        score_threshold: only scores over this are kept.
        nms_iou: of two boxes of one class that overlap more than this, the weaker is dropped.
        max_detections: the most to keep in an image.
        top_k: the candidates that each level passes to NMS; at least `max_detections`.
        voting: whether the candidates around each kept box then settle its place: see `vote`.
    """

    decode_boxes: Callable[[Tensor, Tensor], Tensor]
    score_threshold: float = 0.01
    nms_iou: float = 0.5
    max_detections: int = 100
    top_k: int = 1000
    voting: bool = False

    @property
    def least_score(self) -> float:
        """The score that a candidate must pass to play any part, if only as a voter."""
        return self.score_threshold * (VOTER_SHARE if self.voting else 1)

    def __call__(
        self, scores: Tensor, deltas: Tensor, anchors: Anchors, contents: Sizes, originals: Sizes | None = None
    ) -> list[Detections]:
        """[B, A, C] scores and [B, A, K] box outputs -> each image's detections, on the CPU and best first.

        `contents` is the (width, height) of each image within the input, without any padding. Boxes are clipped to it,
        and scaled to the image's size in `originals` if that is given.
        """
        boxes, scores, labels = self.candidates(scores, deltas, anchors)
        limits = boxes.new_tensor(originals or contents).repeat(1, 2)[:, None]
        scales = limits / boxes.new_tensor(contents).repeat(1, 2)[:, None]
        boxes = (boxes * scales).clamp(torch.zeros_like(limits), limits)
        # A box wholly in the padding has no area left, and NaN fails both tests.
        valid = (scores > self.least_score) & (boxes[..., 2:] > boxes[..., :2]).all(-1)
        scores, order = scores.masked_fill(~valid, -1).sort(dim=1, descending=True, stable=True)
        boxes, labels, scores = _take(boxes, order).cpu(), labels.gather(1, order).cpu(), scores.cpu()
        return [
            self.suppress(Detections(boxes[image, :count], scores[image, :count], labels[image, :count]))
            for image, count in enumerate(valid.sum(1).tolist())
        ]

    def candidates(self, scores: Tensor, deltas: Tensor, anchors: Anchors, fixed_size: bool = False) -> Detections:
        """Each level's best anchor-class pairs, [B, N], with boxes in input pixels and not yet clipped.

        Some are under the threshold. With `fixed_size`, N does not depend on the scores, as an exported graph needs.
        """
        top_k, classes = max(self.top_k, self.max_detections), scores.shape[-1]
        indices, labels, values, start = [], [], [], 0
        for level in scores.split(anchors.level_sizes, 1):
            # The best k pairs lie in the best k anchors, which are C times fewer to search.
            _, best_anchors = self._best(level.amax(-1), top_k, fixed_size)
            value, pairs = self._best(_take(level, best_anchors).flatten(1), top_k, fixed_size)
            indices.append(best_anchors.gather(1, pairs // classes) + start)
            labels.append(pairs % classes)
            values.append(value)
            start += level.shape[1]
        chosen = torch.cat(indices, 1)
        boxes = self.decode_boxes(_take(deltas, chosen), anchors.boxes[chosen])
        return Detections(boxes, torch.cat(values, 1), torch.cat(labels, 1))

    def suppress(self, found: Detections) -> Detections:
        """NMS and any voting on one image's [N] candidates, which are sorted best first."""
        passing = int((found.scores > self.score_threshold).sum())
        # A box is only ever suppressed by a better one, so the search can stop once a prefix gives enough.
        count = 4 * self.max_detections
        while True:
            boxes, scores, labels = _rows(found, slice(min(count, passing)))
            keep = batched_nms(boxes, scores, labels, self.nms_iou)
            if len(keep) >= self.max_detections or count >= passing:
                break
            count *= 3
        keep = keep.sort().values[: self.max_detections]
        kept = _rows(found, keep)
        if not self.voting or not len(keep):
            return kept
        voters = _rows(found, found.scores > VOTER_SHARE * kept.scores[-1])
        voted = [vote(_rows(found, part), voters) for part in keep.split(_KEPT_AT_ONCE)]
        return kept._replace(boxes=torch.cat(voted))

    def _best(self, scores: Tensor, top_k: int, fixed_size: bool) -> tuple[Tensor, Tensor]:
        most = scores.shape[1] if fixed_size else int((scores > self.least_score).sum(1).max())
        return scores.topk(min(top_k, most), sorted=fixed_size)


def _rows(found: Detections, rows: Tensor | slice) -> Detections:
    return Detections(*(column[rows] for column in found))


def _take(values: Tensor, rows: Tensor) -> Tensor:
    """[B, N, K] values at [B, R] rows -> [B, R, K]."""
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[-1]))
