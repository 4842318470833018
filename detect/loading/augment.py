"""Random changes to a training image and its boxes. The only module that imports albumentations."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect.errors import DetectError
from detect.loading.resize import PAD_VALUE, Resize, halved_towards, resample

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it calls the network

import albumentations as A  # noqa: E402

MIN_VISIBLE = 0.25  # the share of a box that must survive the crop for it to be taught


class Augment:
    """Resizes to the network's input with a random zoom, then crops or pads, flips and changes colour.

    Args:
        resize: the input's size, and how an image is brought to it before the zoom.
        flip, vertical_flip: the chance of each.
        scale: the most to zoom in or out by.
        color: the strength of the changes to brightness, contrast, saturation and hue.
        extra: albumentations transforms to run afterwards.
    """

    def __init__(
        self,
        resize: Resize,
        *,
        flip: float = 0.5,
        vertical_flip: float = 0.0,
        scale: float = 1.5,
        color: float = 0.2,
        extra: Sequence[Any] = (),
    ) -> None:
        self.resize, self.scale = resize, scale
        self.transforms: list[Any] = [A.HorizontalFlip(p=flip), A.VerticalFlip(p=vertical_flip)]
        if color:
            self.transforms += [
                A.RandomBrightnessContrast(color / 2, color, p=0.8),
                A.HueSaturationValue(color * 25, color * 100, 0, p=0.5),
            ]
        extra = extra.transforms if isinstance(extra, A.Compose) else extra
        if not isinstance(extra, Sequence) or not all(
            isinstance(each, A.BasicTransform | A.BaseCompose) for each in extra
        ):
            raise DetectError("augment must be a list of albumentations transforms.")
        self.transforms += copy.deepcopy(list(extra))
        self._pipelines: dict[tuple[int, int], A.Compose] = {}

    @property
    def largest(self) -> tuple[int, int]:
        """The most (width, height) that a zoom can ask of an image, so decoding more is waste."""
        return round(self.resize.size[0] * self.scale), round(self.resize.size[1] * self.scale)

    def __call__(
        self,
        image: np.ndarray,
        original: tuple[int, int],
        boxes: np.ndarray,
        seed: int,
        size: tuple[int, int] | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Augment uint8 [h, w, 3] `image`, whose [M, 4] `boxes` are in the pixels of its `original` (width, height).

        Returns the uint8 [H, W, 3] input, the [K, 4] boxes still in view, and their [K] rows in `boxes`. The input is
        of (width, height) `size`, or else full-sized. The result depends on `seed` alone, whichever process makes it.
        """
        size, random = size or self.resize.size, np.random.default_rng(seed)
        zoomed = replace(self.resize, size=size).content(original, zoom=self.scale ** random.uniform(-1, 1))
        image = resample(image if size == self.resize.size else halved_towards(image, zoomed), zoomed)
        fractions = (boxes / np.tile(original, 2)).clip(0, 1).astype(np.float32)  # it raises on a box a hair outside
        rows = np.flatnonzero((fractions[:, 2:] > fractions[:, :2]).all(1))

        pipeline = self._pipeline(size)
        pipeline.set_random_seed(int(random.integers(2**32)))
        result = pipeline(image=image, bboxes=np.column_stack([fractions[rows], rows]).astype(np.float32))
        image, kept = result["image"], np.asarray(result["bboxes"], np.float32).reshape(-1, 5)
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise DetectError("augment must leave uint8 RGB arrays. The network normalises them itself.")
        if image.shape[1::-1] != size:  # One of the user's transforms has cropped or turned it.
            image = resample(image, size)
        return image, kept[:, :4] * np.array(size * 2, np.float32), kept[:, 4].astype(np.int64)

    def _pipeline(self, size: tuple[int, int]) -> A.Compose:
        if size not in self._pipelines:
            place = "random" if self.scale > 1 else "top_left"
            crop = A.RandomCrop(size[1], size[0], pad_if_needed=True, pad_position=place, fill=PAD_VALUE)
            boxes = A.BboxParams("albumentations", min_visibility=MIN_VISIBLE, check_each_transform=False)
            self._pipelines[size] = A.Compose([crop, *self.transforms], bbox_params=boxes)
        return self._pipelines[size]
