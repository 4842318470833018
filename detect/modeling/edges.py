"""Boxes as a distribution over the distance to each of their four edges (Li et al., 2020, Generalized Focal Loss)."""

import torch
from torch import Tensor

from detect.structures.boxes import centre_and_size

BINS = 16
# Bin k stands for a distance of `_UNIT * sinh(_GROWTH * (k - _ZERO))` sides of the anchor, from its centre. The paper's
# bins are evenly spaced. These widen with the distance, so they are fine for small objects and still reach long ones.
_UNIT = 1 / 3
_GROWTH = 0.27
_ZERO = 2  # The bins below this one are for an object so small that the anchor's centre is outside it.
_ANCHOR_EDGE = 6.5  # about where the anchor's own edge falls
_PRIOR_SLOPE = 0.5
_SMALLEST_SIDE = 0.01  # pixels


class EdgeDistribution:
    """What a box head's 4 * BINS outputs stand for: the logits of the left, top, right and bottom edges' bins."""

    def prior_bias(self) -> Tensor:
        """The [4 * BINS] logits of an untrained anchor, whose box is about the anchor itself."""
        return (-_PRIOR_SLOPE * (torch.arange(BINS) - _ANCHOR_EDGE).abs()).repeat(4)

    def decode(self, logits: Tensor, anchors: Tensor) -> Tensor:
        """[..., 4 * BINS] logits, of any precision, and [..., 4] anchors -> float32 [..., 4] boxes."""
        chances = logits.float().unflatten(-1, (4, BINS)).softmax(-1)
        places = (chances * _bins(chances)).sum(-1)
        distances = _UNIT * torch.sinh(_GROWTH * (places - _ZERO))
        centre, size = centre_and_size(anchors)
        near, far = centre - distances[..., :2] * size, centre + distances[..., 2:] * size
        return torch.cat([near, torch.maximum(far, near + _SMALLEST_SIDE)], -1)

    def mirror(self, logits: Tensor) -> Tensor:
        """[..., 4 * BINS] logits -> those of the same boxes once they and their anchors are mirrored left to right."""
        left, top, right, bottom = logits.split(BINS, -1)
        return torch.cat([right, top, left, bottom], -1)

    def loss(self, logits: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
        """Distribution focal loss of [P, 4 * BINS] logits for [P, 4] true boxes: the sum of each box's mean."""
        centre, size = centre_and_size(anchors)
        distances = torch.cat([(centre - boxes[:, :2]) / size, (boxes[:, 2:] - centre) / size], -1)
        places = (torch.asinh(distances / _UNIT) / _GROWTH + _ZERO).clamp(0, BINS - 1)
        # An edge is shared between the two bins on either side of it, by how near it is to each.
        shares = (1 - (places[..., None] - _bins(places)).abs()).clamp(min=0)
        log_chances = logits.float().unflatten(-1, (4, BINS)).log_softmax(-1)
        return -(shares * log_chances).sum() / 4


def _bins(like: Tensor) -> Tensor:
    return torch.arange(BINS, dtype=like.dtype, device=like.device)
