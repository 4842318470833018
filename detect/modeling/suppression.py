"""From an image's candidates to its detections: NMS and voting. It needs no torch."""

from dataclasses import dataclass

import cv2
import numpy as np

from detect.modeling.voting import VOTER_SHARE, vote
from detect.structures.detections import Detections

Size = tuple[int, int]  # (width, height)

_KEPT_AT_ONCE = 256  # bounds the memory of a vote


@dataclass(frozen=True)
class Suppression:
    """NMS within each class, and then any voting. `Postprocess` describes the arguments."""

    score_threshold: float
    nms_iou: float
    max_detections: int
    voting: bool

    @property
    def least_score(self) -> float:
        """The score that a candidate must pass to play any part, if only as a voter."""
        return self.score_threshold * (VOTER_SHARE if self.voting else 1)

    def __call__(self, candidates: Detections, content: Size, original: Size) -> Detections:
        """Arrays of [N] candidates in input pixels -> the detections in the `original` image, best first."""
        boxes = to_original(candidates.boxes, content, original)
        # A box wholly in the padding has no area left, and NaN fails both tests.
        valid = np.flatnonzero((candidates.scores > self.least_score) & (boxes[:, 2:] > boxes[:, :2]).all(1))
        found = candidates._replace(boxes=boxes).select(valid[np.argsort(-candidates.scores[valid], kind="stable")])
        kept = found.select(self._survivors(found))
        if not self.voting or not len(kept.scores):
            return kept
        voters = found.select(found.scores > VOTER_SHARE * kept.scores[-1])
        starts = range(0, len(kept.scores), _KEPT_AT_ONCE)
        voted = np.concatenate([vote(kept.select(slice(at, at + _KEPT_AT_ONCE)), voters) for at in starts])
        return kept._replace(boxes=to_original(voted, original, original))  # Rounding could take a mean past the edge.

    def _survivors(self, found: Detections) -> np.ndarray:
        """The rows that NMS keeps of [N] candidates, which are sorted best first."""
        passing = int((found.scores > self.score_threshold).sum())
        # A box is only ever suppressed by a better one, so the search can stop once a prefix gives enough.
        count = 4 * self.max_detections
        while True:
            rows = _nms(found.select(slice(min(count, passing))), self.nms_iou)
            if len(rows) >= self.max_detections or count >= passing:
                return rows[: self.max_detections]
            count *= 3


def to_original(boxes: np.ndarray, content: Size, original: Size) -> np.ndarray:
    """[N, 4] boxes in an input, in which an image of size `original` takes `content` -> boxes clipped to that image."""
    limits = np.array([*original, *original], np.float32)
    return (boxes * (limits / np.array([*content, *content], np.float32))).clip(0, limits)


def _nms(found: Detections, iou: float) -> np.ndarray:
    xywh = found.boxes.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    kept = [np.zeros(0, np.int64)]
    for label in np.unique(found.labels):  # The work grows with the square of the boxes that are compared.
        rows = np.flatnonzero(found.labels == label)
        kept.append(rows[np.asarray(cv2.dnn.NMSBoxes(xywh[rows], found.scores[rows], 0.0, iou), np.int64)])
    return np.sort(np.concatenate(kept))
