"""Box voting (Gidaris and Komodakis, 2015). Neighbouring anchors err in different ways, so their mean fits better.

The weights use only what NumPy and torch have in common, so the same lines serve prediction and the exported graph.
"""

from typing import Any

import numpy as np

from detect.structures.detections import Detections

VOTER_IOU = 0.4
VOTER_SHARE = 0.5  # of the kept box's score. Since that is relative, the score threshold never moves a box.


def vote(kept: Detections, voters: Detections) -> np.ndarray:
    """Arrays of [D] boxes that NMS kept, and of the [N] candidates that they are among -> [D, 4] mean boxes."""
    rows, columns = _pairs_that_may_count(kept, voters)
    # NumPy gathers many rows faster with `take` than with the indexing of `Detections.select`.
    paired = Detections(*(each.take(columns, 0) for each in voters))
    weights = _weights(Detections(*(each.take(rows, 0) for each in kept)), paired)
    sums = [np.bincount(rows, weights * edge) for edge in paired.boxes.T]
    return (np.stack(sums, 1) / np.bincount(rows, weights)[:, None]).astype(kept.boxes.dtype)


def vote_in_batch(kept: Detections, voters: Detections) -> Any:
    """The same for [B, D] and [B, N] tensors, by weighing every pair -> [B, D, 4]."""
    weights = _weights(*every_pair(kept, voters))
    return weights @ voters.boxes / weights.sum(-1)[..., None]


def every_pair(down: Detections, across: Detections) -> tuple[Detections, Detections]:
    """[B, D] and [B, N] detections -> views of them that broadcast to [B, D, N]."""
    return Detections(*(each[:, :, None] for each in down)), Detections(*(each[:, None] for each in across))


def _pairs_that_may_count(kept: Detections, voters: Detections) -> tuple[np.ndarray, np.ndarray]:
    """The places in `kept` and in `voters` of the few pairs that can have any weight, such as a box and itself."""
    left, top, right, bottom = kept.boxes.T[:, :, None]
    x1, y1, x2, y2 = np.ascontiguousarray(voters.boxes.T)
    may_count = (kept.labels[:, None] == voters.labels) & (VOTER_SHARE * kept.scores[:, None] < voters.scores)
    may_count &= (x1 < right) & (left < x2) & (y1 < bottom) & (top < y2)
    return np.divmod(np.flatnonzero(may_count), len(voters.scores))


def _weights(kept: Detections, voters: Detections) -> Any:
    """How much each voter counts for the kept box that it is paired with.

    A candidate of the same class counts by how far its IoU passes VOTER_IOU, times how far its share of the kept box's
    score passes VOTER_SHARE. Both fade to nothing, so a tiny change in the image never makes a box jump.
    """
    overlaps = (iou(kept.boxes, voters.boxes) - VOTER_IOU).clip(min=0)
    shares = (voters.scores / kept.scores).clip(VOTER_SHARE, 1.0) - VOTER_SHARE
    return overlaps * shares * (kept.labels == voters.labels)


def iou(boxes: Any, others: Any) -> Any:
    """[..., 4] arrays or tensors that broadcast -> [...]."""
    left, top, right, bottom = (boxes[..., edge] for edge in range(4))
    x1, y1, x2, y2 = (others[..., edge] for edge in range(4))
    across = (right.clip(max=x2) - left.clip(min=x1)).clip(min=0)
    down = (bottom.clip(max=y2) - top.clip(min=y1)).clip(min=0)
    shared = across * down
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)
