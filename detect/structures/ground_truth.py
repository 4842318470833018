"""The labelled boxes of one batch, as the loader hands them to the criterion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detect.structures.table import AnnotationTable

IGNORE_REGION = -1  # the label of a box that is neither object nor background, such as a crowd


def training_labels(table: AnnotationTable, use_difficult: bool) -> np.ndarray:
    """The table's [M] labels, with IGNORE_REGION for the boxes that are neither object nor background."""
    ignored = table.crowd if use_difficult else table.crowd | table.difficult
    return np.where(ignored, IGNORE_REGION, table.labels)


class GroundTruth(NamedTuple):
    """The M objects and R ignored regions of a batch, each kind in one list for all its images."""

    boxes: Tensor  # float32 [M, 4], in input pixels
    labels: Tensor  # int64 [M], in 0..C-1
    images: Tensor  # int64 [M]: the place in the batch of each box's image
    regions: Tensor  # float32 [R, 4]
    region_images: Tensor  # int64 [R]
    batch_size: int

    @staticmethod
    def gather(boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> "GroundTruth":
        """Join each image's [m, 4] boxes and [m] labels, which may be IGNORE_REGION."""
        all_boxes = torch.from_numpy(np.concatenate(boxes).astype(np.float32)).reshape(-1, 4)
        all_labels = torch.from_numpy(np.concatenate(labels).astype(np.int64))
        images = torch.from_numpy(np.repeat(np.arange(len(labels), dtype=np.int64), [len(each) for each in labels]))
        is_object = all_labels != IGNORE_REGION
        return GroundTruth(
            boxes=all_boxes[is_object],
            labels=all_labels[is_object],
            images=images[is_object],
            regions=all_boxes[~is_object],
            region_images=images[~is_object],
            batch_size=len(labels),
        )

    def to(self, device: torch.device) -> "GroundTruth":
        tensors = (tensor.to(device, non_blocking=device.type == "cuda") for tensor in self[:-1])
        return GroundTruth._make([*tensors, self.batch_size])
