"""Box geometry. Boxes are float32 xyxy, in pixels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_LOG_SCALE = math.log(1000 / 16)  # keeps exp() of an untrained output finite


def area(boxes: Tensor) -> Tensor:
    """[..., 4] -> [...]."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(boxes: Tensor, others: Tensor) -> Tensor:
    """The [..., M, A] areas that [..., M, 4] `boxes` share with [..., A, 4] `others`."""
    left, top, right, bottom = boxes[..., None].unbind(-2)
    # One axis at a time keeps the inner loop long and contiguous.
    x1, y1, x2, y2 = others.mT.contiguous()[..., None, :].unbind(-3)
    across = torch.minimum(right, x2).sub_(torch.maximum(left, x1)).clamp_(min=0)
    return across.mul_(torch.minimum(bottom, y2).sub_(torch.maximum(top, y1)).clamp_(min=0))


def pairwise_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """The [..., M, A] IoUs of [..., M, 4] `boxes` with [..., A, 4] `others`, which must have some area."""
    shared = intersection(boxes, others)
    return shared.div_((area(boxes)[..., :, None] + area(others)[..., None, :]).sub_(shared))


def paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """[..., 4] boxes and as many others, which must have some area -> [...]."""
    sides = torch.minimum(boxes[..., 2:], others[..., 2:]) - torch.maximum(boxes[..., :2], others[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    return shared / (area(boxes) + area(others) - shared)


@dataclass(frozen=True)
class BoxCoder:
    """R-CNN's coding of a box against an anchor: centre offsets and log sizes, each over its variance."""

    variances: tuple[float, float] = (1.0, 1.0)

    def prior_bias(self) -> Tensor:
        """The [4] deltas of an untrained anchor, whose box is the anchor itself."""
        return torch.zeros(4)

    def encode(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        """[..., 4] boxes and anchors -> [..., 4] deltas."""
        (centre, size), (anchor_centre, anchor_size) = centre_and_size(boxes), centre_and_size(anchors)
        shift = (centre - anchor_centre) / anchor_size / self.variances[0]
        return torch.cat([shift, torch.log(size / anchor_size) / self.variances[1]], -1)

    def decode(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        """[..., 4] deltas, of any precision, and anchors -> float32 [..., 4] boxes."""
        deltas = deltas.float()
        anchor_centre, anchor_size = centre_and_size(anchors)
        centre = anchor_centre + deltas[..., :2] * self.variances[0] * anchor_size
        half = torch.exp((deltas[..., 2:] * self.variances[1]).clamp(max=MAX_LOG_SCALE)) * anchor_size / 2
        return torch.cat([centre - half, centre + half], -1)

    def mirror(self, deltas: Tensor) -> Tensor:
        """[..., 4] deltas -> those of the same boxes once they and their anchors are mirrored left to right."""
        return torch.cat([-deltas[..., :1], deltas[..., 1:]], -1)


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """[..., 4] -> the [..., 2] centres and the [..., 2] widths and heights."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
