"""From a batch's objects to anchor targets, and from the network's outputs to the two losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from detect.boxes import BoxCoder, paired_iou
from detect.losses import QualityFocalLoss
from detect.modeling.matcher import BACKGROUND, Matcher
from detect.objects import Objects


@dataclass(frozen=True)
class Targets:
    classes: Tensor  # int64 [B, A]: 0 background, 1..C objects, negative ignored
    positives: Tensor  # int64 [P]: places in the flattened [B * A]
    anchors: Tensor  # [P, 4]
    boxes: Tensor  # [P, 4]


@dataclass(frozen=True)
class BoxLoss:
    """`function(predicted, wanted)` sums a loss over [P, 4]: of boxes if `on_boxes` (IoU losses), else of deltas."""

    function: Callable[[Tensor, Tensor], Tensor]
    coder: BoxCoder
    on_boxes: bool = False
    weight: float = 1.0

    def __call__(self, deltas: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
        if self.on_boxes:
            return self.weight * self.function(self.coder.decode(deltas, anchors), boxes)
        return self.weight * self.function(deltas.float(), self.coder.encode(boxes, anchors))


class Criterion(nn.Module):
    """Matching is a call of its own, so that a step can count its positives before it runs any part."""

    def __init__(self, matcher: Matcher, class_loss: nn.Module, box_loss: BoxLoss) -> None:
        super().__init__()
        self.matcher, self.class_loss, self.box_loss = matcher, class_loss, box_loss

    def assign(self, anchors: Tensor, objects: Objects, level_sizes: Sequence[int] = ()) -> Targets:
        """`level_sizes` says how the [A, 4] `anchors` divide into levels, which ATSS needs."""
        matches = self.matcher(anchors, objects.boxes, objects.images, objects.batch_size, level_sizes)
        if len(objects.regions):
            matches = self.matcher.ignore_regions(matches, anchors, objects.regions, objects.region_images)
        positives = (matches.view(-1) >= 0).nonzero()[:, 0]
        rows = matches.view(-1)[positives]
        classes = matches - BACKGROUND
        classes.view(-1)[positives] = objects.labels[rows] + 1  # a loss's targets keep 0 for background
        return Targets(classes, positives, anchors[positives % len(anchors)], objects.boxes[rows])

    def forward(self, logits: Tensor, deltas: Tensor, targets: Targets) -> Tensor:
        """Logits [B, A, K] and deltas [B, A, 4] -> float32 [2]: the classification and box sums, not yet divided."""
        deltas = deltas.flatten(0, 1).index_select(0, targets.positives)
        quality = [self._quality(deltas, targets)] if isinstance(self.class_loss, QualityFocalLoss) else []
        classification = self.class_loss(logits, targets.classes, *quality, n_positives=1)
        return torch.stack([classification, self.box_loss(deltas, targets.anchors, targets.boxes)])

    def _quality(self, deltas: Tensor, targets: Targets) -> Tensor:
        """The positives' [P, 4] deltas -> [B, A]: the IoU of each one's box with its object."""
        ious = paired_iou(self.box_loss.coder.decode(deltas.detach(), targets.anchors), targets.boxes)
        return ious.new_zeros(targets.classes.numel()).index_copy_(0, targets.positives, ious).view_as(targets.classes)
