"""The labelled boxes of one batch, as the loader hands them to the criterion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

REGION = -1  # the label of a box that is neither object nor background, such as a crowd


class Objects(NamedTuple):
    boxes: Tensor  # float32 [M, 4], in input pixels
    labels: Tensor  # int64 [M], in 0..C-1
    images: Tensor  # int64 [M]: the place in the batch of each box's image
    regions: Tensor  # float32 [R, 4]
    region_images: Tensor  # int64 [R]
    batch_size: int

    @staticmethod
    def gather(boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> "Objects":
        """Join each image's [m, 4] boxes and [m] labels, which may be REGION."""
        box, label = np.concatenate(boxes).astype(np.float32), np.concatenate(labels).astype(np.int64)
        image = np.repeat(np.arange(len(labels), dtype=np.int64), [len(each) for each in labels])
        real = label != REGION
        parts = box[real], label[real], image[real], box[~real], image[~real]
        return Objects._make([*map(torch.from_numpy, parts), len(labels)])

    def to(self, device: torch.device) -> "Objects":
        return Objects._make([*(part.to(device, non_blocking=device.type == "cuda") for part in self[:-1]), self[-1]])
