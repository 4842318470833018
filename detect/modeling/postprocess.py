"""From every anchor's scores and deltas to a few boxes in each original image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detect.modeling.batch_suppression import suppress_batch
from detect.modeling.suppression import Suppression
from detect.structures.anchors import Anchors
from detect.structures.detections import Detections

Sizes = Sequence[tuple[int, int]]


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
    def suppression(self) -> Suppression:
        return Suppression(self.score_threshold, self.nms_iou, self.max_detections, self.voting)

    @property
    def level_candidates(self) -> int:
        """The most candidates that a level gives."""
        return max(self.top_k, self.max_detections)

    def __call__(
        self, scores: Tensor, deltas: Tensor, anchors: Anchors, contents: Sizes, originals: Sizes | None = None
    ) -> list[Detections]:
        """[B, A, C] scores and [B, A, K] box outputs -> each image's detections, on the CPU and best first.

        `contents` is the (width, height) of each image within the input, without any padding. Boxes are clipped to it,
        and scaled to the image's size in `originals` if that is given.
        """
        found = self.as_arrays(scores, deltas, anchors, contents, originals or contents)
        return [Detections(*map(torch.from_numpy, each)) for each in found]

    def as_arrays(
        self, scores: Tensor, deltas: Tensor, anchors: Anchors, contents: Sizes, originals: Sizes
    ) -> list[Detections]:
        """The same detections, as NumPy arrays."""
        candidates = self._candidates(scores, deltas, anchors)
        if scores.is_cuda and len(scores) > 1:  # One image's launches would take longer than its arrays do.
            return suppress_batch(self.suppression, candidates, contents, originals)
        candidates = Detections(*(column.numpy(force=True) for column in candidates))
        sizes = enumerate(zip(contents, originals, strict=True))
        return [self.suppression(candidates.select(image), content, original) for image, (content, original) in sizes]

    def _candidates(self, scores: Tensor, deltas: Tensor, anchors: Anchors) -> Detections:
        """Each level's best anchor-class pairs, [B, N], with boxes in input pixels. Some are under the threshold."""
        classes = scores.shape[-1]
        indices, labels, values, start = [], [], [], 0
        for level in scores.split(anchors.level_sizes, 1):
            # The best k pairs lie in the best k anchors, which are C times fewer to search.
            _, best_anchors = self._best(level.amax(-1))
            value, pairs = self._best(take(level, best_anchors).flatten(1))
            indices.append(best_anchors.gather(1, pairs // classes) + start)
            labels.append(pairs % classes)
            values.append(value)
            start += level.shape[1]
        chosen = torch.cat(indices, 1)
        boxes = self.decode_boxes(take(deltas, chosen), anchors.boxes[chosen])
        return Detections(boxes, torch.cat(values, 1).float(), torch.cat(labels, 1))

    def _best(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        most = int((scores > self.suppression.least_score).sum(1).max())
        return scores.topk(min(self.level_candidates, most), sorted=False)


def take(values: Tensor, rows: Tensor) -> Tensor:
    """[B, N, K] values at [B, R] rows -> [B, R, K]."""
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[-1]))
