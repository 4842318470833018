"""From a batch's ground truth to anchor targets, and from the network's outputs to named losses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from detect.errors import DetectError
from detect.losses import QualityFocalLoss
from detect.modeling.assigners import BACKGROUND, Assigner, ignore_regions
from detect.modeling.edges import EdgeDistribution
from detect.structures.anchors import Anchors
from detect.structures.boxes import BoxCoder, paired_iou
from detect.structures.ground_truth import GroundTruth

DFL_WEIGHT = 1 / 6  # of distribution focal loss, as a share of the box loss's weight


@dataclass(frozen=True)
class Targets:
    """What the A anchors of B images should learn. P of them are positives."""

    classes: Tensor  # int64 [B, A]: 0 background, 1..C objects, negative ignored
    positives: Tensor  # int64 [P]: places in the flattened [B * A]
    anchors: Tensor  # [P, 4] the positives' anchors
    boxes: Tensor  # [P, 4] their objects

    def at_positives(self, output: Tensor) -> Tensor:
        """A network's [B, A, K] output -> its [P, K] rows at the positives."""
        return output.flatten(0, 1).index_select(0, self.positives)


# A branch's [B, A, K] output, the targets, and the positives' predicted [P, 4] boxes -> a summed loss.
BranchLoss = Callable[[Tensor, Targets, Tensor], Tensor]


@dataclass(frozen=True)
class BoxLoss:
    """The box head's loss.

    Args:
        function: (predicted [P, 4], true [P, 4]) -> their summed loss.
        coder: how deltas stand for boxes.
        on_boxes: whether `function` takes decoded boxes, as IoU losses do, or else coded deltas.
        weight: multiplies the sum.
        edges: given if the head's outputs are edge distributions, and not deltas.
    """

    function: Callable[[Tensor, Tensor], Tensor]
    coder: BoxCoder
    on_boxes: bool = False
    weight: float = 1.0
    edges: EdgeDistribution | None = None

    def decode(self, outputs: Tensor, anchors: Tensor) -> Tensor:
        """The head's [P, K] outputs and their [P, 4] anchors -> [P, 4] boxes."""
        return (self.edges or self.coder).decode(outputs, anchors)

    def __call__(self, outputs: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
        """The positives' [P, K] outputs, and their [P, 4] anchors and true boxes -> the weighted sum."""
        if self.on_boxes:
            return self.weight * self.function(self.decode(outputs, anchors), boxes)
        deltas = self.coder.encode(self.decode(outputs, anchors), anchors) if self.edges else outputs.float()
        return self.weight * self.function(deltas, self.coder.encode(boxes, anchors))


class Criterion(nn.Module):
    """Assigns anchors to objects, and computes each term of the loss.

    Assigning is a call of its own, so that a step can count its positives before it runs the network on any part.

    Args:
        assigner: decides which object each anchor learns.
        class_loss: a module of `detect.losses`, or one that is called as they are.
        box_loss: the box head's loss.
        branch_losses: for each further output of the network, by its name, the function that scores it.
    """

    def __init__(
        self,
        assigner: Assigner,
        class_loss: nn.Module,
        box_loss: BoxLoss,
        branch_losses: Mapping[str, BranchLoss] | None = None,
    ) -> None:
        super().__init__()
        self.assigner, self.class_loss, self.box_loss = assigner, class_loss, box_loss
        self.branch_losses = dict(branch_losses or {})

    def assign(self, anchors: Anchors, truth: GroundTruth) -> Targets:
        """The targets of a batch whose images all have these anchors."""
        matches = self.assigner(anchors, truth)
        if len(truth.regions):
            matches = ignore_regions(matches, anchors, truth)
        positives = (matches.view(-1) >= 0).nonzero()[:, 0]
        objects = matches.view(-1)[positives]
        classes = matches - BACKGROUND
        classes.view(-1)[positives] = truth.labels[objects] + 1  # a loss's targets keep 0 for background
        return Targets(classes, positives, anchors.boxes[positives % len(anchors.boxes)], truth.boxes[objects])

    def forward(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        """The network's outputs -> `class_loss`, `box_loss`, `dfl_loss` for edges, and a NAME_loss for each branch.

        Each is a float32 sum, which the caller divides by the number of positives.
        """
        deltas = targets.at_positives(outputs["deltas"])
        quality = [self._quality(deltas, targets)] if isinstance(self.class_loss, QualityFocalLoss) else []
        terms = {
            "class_loss": self.class_loss(outputs["logits"], targets.classes, *quality, n_positives=1),
            "box_loss": self.box_loss(deltas, targets.anchors, targets.boxes),
        }
        if edges := self.box_loss.edges:
            terms["dfl_loss"] = DFL_WEIGHT * self.box_loss.weight * edges.loss(deltas, targets.anchors, targets.boxes)
        for name, loss in self.branch_losses.items():
            boxes = self.box_loss.decode(deltas, targets.anchors)
            terms[f"{name}_loss"] = loss(outputs[name].float(), targets, boxes)
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.ndim:
                raise DetectError(f"{name} must be one summed number as a tensor, not {getattr(term, 'shape', term)}.")
        return terms

    def _quality(self, deltas: Tensor, targets: Targets) -> Tensor:
        """The positives' [P, K] box outputs -> [B, A]: the IoU of each one's box with its object."""
        ious = paired_iou(self.box_loss.decode(deltas.detach(), targets.anchors), targets.boxes)
        quality = ious.new_zeros(targets.classes.numel())
        return quality.index_copy_(0, targets.positives, ious).view_as(targets.classes)
