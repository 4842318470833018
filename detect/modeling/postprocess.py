"""From the network's raw outputs to a few boxes in each original image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from detect.boxes import BoxCoder
from detect.modeling.network import Network
from detect.resize import Resize


class Found(NamedTuple):
    boxes: Tensor  # float32 [..., D, 4]
    scores: Tensor  # float32 [..., D]
    labels: Tensor  # int64 [..., D], in 0..C-1


@dataclass(frozen=True)
class Postprocess:
    """Score threshold, the best `top_k` of each level, decoding, then NMS within each class."""

    coder: BoxCoder
    resize: Resize
    score_threshold: float = 0.01
    nms_iou: float = 0.5
    max_detections: int = 100
    top_k: int = 1000

    def __call__(
        self, network: Network, logits: Tensor, deltas: Tensor, sizes: Sequence[tuple[int, int]]
    ) -> list[Found]:
        """Logits [B, A, K], deltas [B, A, 4] and each original (width, height) -> detections on the CPU, best first."""
        boxes, scores, labels = self.candidates(network, logits, deltas)
        limits = boxes.new_tensor(sizes).repeat(1, 2)[:, None]
        contents = boxes.new_tensor([self.resize.content(size) for size in sizes]).repeat(1, 2)[:, None]
        boxes = (boxes * (limits / contents)).clamp(torch.zeros_like(limits), limits)
        # A box wholly in the padding has no area left, and NaN fails both tests.
        valid = (scores > self.score_threshold) & (boxes[..., 2:] > boxes[..., :2]).all(-1)
        scores, order = scores.masked_fill(~valid, -1).sort(dim=1, descending=True, stable=True)
        boxes, labels, scores = _take(boxes, order).cpu(), labels.gather(1, order).cpu(), scores.cpu()
        return [
            self.suppress(Found(boxes[image, :count], scores[image, :count], labels[image, :count]))
            for image, count in enumerate(valid.sum(1).tolist())
        ]

    def candidates(self, network: Network, logits: Tensor, deltas: Tensor, fixed_size: bool = False) -> Found:
        """Each level's best anchor-class pairs, [B, N], with boxes in input pixels and not yet clipped.

        Some are under the threshold. With `fixed_size`, N does not depend on the scores, as an exported graph needs.
        """
        top_k = max(self.top_k, self.max_detections)
        scores = network.scheme.scores(logits)
        classes = scores.shape[-1]
        places, values, start = [], [], 0
        for level in scores.split(network.level_sizes, 1):
            # The best k pairs lie in the best k anchors, which are C times fewer to search.
            _, anchors = self._best(level.amax(-1), top_k, fixed_size)
            value, pairs = self._best(_take(level, anchors).flatten(1), top_k, fixed_size)
            places.append((anchors.gather(1, pairs // classes) + start) * classes + pairs % classes)
            values.append(value)
            start += level.shape[1]
        place = torch.cat(places, 1)
        anchors = place // classes
        boxes = self.coder.decode(_take(deltas, anchors), network.anchors[anchors])
        return Found(boxes, torch.cat(values, 1), place % classes)

    def suppress(self, found: Found) -> Found:
        """NMS on one image's [N] candidates, which are sorted best first."""
        # A box is only ever suppressed by a better one, so the search can stop once a prefix gives enough.
        count = 4 * self.max_detections
        while True:
            keep = batched_nms(found.boxes[:count], found.scores[:count], found.labels[:count], self.nms_iou)
            if len(keep) >= self.max_detections or count >= len(found.scores):
                keep = keep.sort().values[: self.max_detections]
                return Found(found.boxes[keep], found.scores[keep], found.labels[keep])
            count *= 3

    def _best(self, scores: Tensor, top_k: int, fixed_size: bool) -> tuple[Tensor, Tensor]:
        most = scores.shape[1] if fixed_size else int((scores > self.score_threshold).sum(1).max())
        return scores.topk(min(top_k, most), sorted=fixed_size)


def _take(values: Tensor, rows: Tensor) -> Tensor:
    """[B, N, K] values at [B, R] rows -> [B, R, K]."""
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[-1]))
