"""Box voting (Gidaris and Komodakis, 2015). Neighbouring anchors err in different ways, so their mean fits better.

It uses only what NumPy and torch have in common, so that the same lines serve prediction and the exported graph.
"""

from typing import Any

from detect.structures.detections import Detections

VOTER_IOU = 0.4
VOTER_SHARE = 0.5  # of the kept box's score. Since that is relative, the score threshold never moves a box.


def vote(kept: Detections, voters: Detections) -> Any:
    """[..., D] boxes that NMS kept, and the [..., N] candidates that they are among -> [..., D, 4] mean boxes.

    A candidate of the same class counts by how far its IoU passes VOTER_IOU, times how far its share of the kept box's
    score passes VOTER_SHARE. Both fade to nothing, so a tiny change in the image never makes a box jump.
    """
    overlaps = (_pairwise_iou(kept.boxes, voters.boxes) - VOTER_IOU).clip(min=0)
    shares = (voters.scores[..., None, :] / kept.scores[..., :, None]).clip(VOTER_SHARE, 1.0) - VOTER_SHARE
    is_same_class = kept.labels[..., :, None] == voters.labels[..., None, :]
    weights = overlaps * shares * is_same_class
    return weights @ voters.boxes / weights.sum(-1)[..., None]


def _pairwise_iou(boxes: Any, others: Any) -> Any:
    left, top, right, bottom = (boxes[..., :, None, edge] for edge in range(4))
    x1, y1, x2, y2 = (others[..., None, :, edge] for edge in range(4))
    across = (right.clip(max=x2) - left.clip(min=x1)).clip(min=0)
    down = (bottom.clip(max=y2) - top.clip(min=y1)).clip(min=0)
    shared = across * down
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)
