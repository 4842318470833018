"""What a detector finds in an image, as tensors."""

from typing import NamedTuple

from torch import Tensor


class Detections(NamedTuple):
    """D detections in one image; or, with a leading dimension, in each image of a batch."""

    boxes: Tensor  # float32 [..., D, 4] xyxy
    scores: Tensor  # float32 [..., D]
    labels: Tensor  # int64 [..., D], in 0..C-1
