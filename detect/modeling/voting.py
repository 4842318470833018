"""Box voting (Gidaris and Komodakis, 2015). Neighbouring anchors err in different ways, so their mean fits better."""

import torch
from torch import Tensor

from detect.structures.boxes import pairwise_iou
from detect.structures.detections import Detections

VOTER_IOU = 0.4
VOTER_SHARE = 0.5  # of the kept box's score. Since that is relative, the score threshold never moves a box.


def vote(kept: Detections, voters: Detections) -> Tensor:
    """[..., D] boxes that NMS kept, and the [..., N] candidates that they are among -> [..., D, 4] mean boxes.

    A candidate of the same class counts by how far its IoU passes VOTER_IOU, times how far its share of the kept box's
    score passes VOTER_SHARE. Both fade to nothing, so a tiny change in the image never makes a box jump.
    """
    overlaps = (pairwise_iou(kept.boxes, voters.boxes) - VOTER_IOU).relu()
    shares = (voters.scores[..., None, :] / kept.scores[..., :, None]).clamp(VOTER_SHARE, 1.0) - VOTER_SHARE
    is_same_class = kept.labels[..., :, None] == voters.labels[..., None, :]
    weights = torch.where(is_same_class, overlaps * shares, 0.0)
    means = weights @ voters.boxes / weights.sum(-1, keepdim=True)
    # Rounding could take a mean just past the image's edge, where all its voters end.
    return torch.minimum(means, voters.boxes.amax(-2, keepdim=True))
