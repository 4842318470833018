"""What a detector finds in an image."""

from typing import Any, NamedTuple


class Detections(NamedTuple):
    """D detections in one image, as tensors or as arrays; or, with a leading dimension, in each image of a batch."""

    boxes: Any  # float32 [..., D, 4] xyxy
    scores: Any  # float32 [..., D]
    labels: Any  # int64 [..., D], in 0..C-1

    def select(self, rows: Any) -> "Detections":
        """Some `rows` of the first dimension."""
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])
