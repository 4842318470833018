"""What a network says of a batch of images, in the form that the postprocess takes."""

from typing import NamedTuple

from torch import Tensor

from detect.structures.anchors import Anchors


class Scan(NamedTuple):
    scores: Tensor  # float32 [B, A, C]
    deltas: Tensor  # [B, A, K], the box head's outputs
    anchors: Anchors
