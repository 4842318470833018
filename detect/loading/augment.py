"""Random changes to a training image and its boxes. The only module that imports albumentations."""

import copy
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detect.errors import DetectError
from detect.loading.crops import MIN_VISIBLE, place_crop
from detect.loading.origins import cell_origins, coordinate_map
from detect.loading.resize import PAD_VALUE, Resize, halved_towards, resample
from detect.utils.images import ImageSource, read_reduced

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it calls the network

import albumentations as A  # noqa: E402

KEPT_ZOOM = 1.25  # A photo that crops are cut from is held at this many times its size in prediction.


class Augmented(NamedTuple):
    image: np.ndarray  # uint8 [H, W, 3]
    boxes: np.ndarray  # the [K, 4] still in view
    rows: np.ndarray  # their [K] rows in the given boxes
    origins: np.ndarray | None  # see `cell_origins`


class Augment:
    """Resizes to the network's input with a random zoom, then crops or pads, flips and changes colour.

    Args:
        resize: the input's size, and how an image is brought to it before the zoom.
        crop: the (width, height) of the part to train on, if that is not all of `resize.size`.
        flip, vertical_flip: the chance of each.
        scale: the most to zoom in or out by.
        color: the strength of the changes to brightness, contrast, saturation and hue.
        extra: albumentations transforms to run afterwards.
        origin_stride: the side of the cells whose origins are wanted, if any are.
    """

    def __init__(
        self,
        resize: Resize,
        *,
        crop: tuple[int, int] | None = None,
        flip: float = 0.5,
        vertical_flip: float = 0.0,
        scale: float = 1.5,
        color: float = 0.2,
        extra: Sequence[Any] = (),
        origin_stride: int | None = None,
    ) -> None:
        self.resize, self.scale, self.crop, self.origin_stride = resize, scale, crop, origin_stride
        self.size = crop or resize.size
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

    def read(self, source: ImageSource, original: tuple[int, int]) -> tuple[np.ndarray, tuple[int, int]]:
        """An image of (width, height) `original`, with no more pixels than a zoom can use; and its true size."""
        if self.crop is None:
            largest = round(self.size[0] * self.scale), round(self.size[1] * self.scale)
            pixels, original = read_reduced(source, largest, self.resize.pixel_range)
            return halved_towards(pixels, largest), original  # Only a JPEG can be decoded small.
        # A photo is kept between epochs, so it is shrunk at once. The few strongest zooms then enlarge it a little.
        largest = self.resize.content(original, zoom=min(self.scale, KEPT_ZOOM))
        pixels, original = read_reduced(source, largest, self.resize.pixel_range)
        is_larger = pixels.shape[1] > largest[0] and pixels.shape[0] > largest[1]
        return resample(pixels, largest) if is_larger else pixels, original

    def __call__(
        self,
        image: np.ndarray,
        original: tuple[int, int],
        boxes: np.ndarray,
        seed: int,
        size: tuple[int, int] | None = None,
        is_region: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Augmented:
        """Augment uint8 [h, w, 3] `image`, whose [M, 4] `boxes` are in the pixels of its `original` (width, height).

        The result is of (width, height) `size`, or else full-sized, and depends on `seed` alone, in any process.
        [M] `is_region` marks the boxes that are regions to ignore. A crop is placed round a box by their [M] `weights`.
        """
        size, random = size or self.size, np.random.default_rng(seed)
        zoom = self.scale ** random.uniform(-1, 1)
        fractions = (boxes / np.tile(original, 2)).clip(0, 1).astype(np.float32)  # it raises on a box a hair outside
        rows = np.flatnonzero((fractions[:, 2:] > fractions[:, :2]).all(1))
        shape = image.shape[1], image.shape[0]
        if self.crop is None:
            window, zoomed = np.array([0, 0, *shape]), replace(self.resize, size=size).content(original, zoom)
        else:
            whole = self.resize.content(original, zoom * math.sqrt(math.prod(size) / math.prod(self.crop)))
            window, zoomed, fractions, rows = place_crop(
                shape, whole, size, fractions, rows, is_region, random, weights
            )
        image = image[window[1] : window[3], window[0] : window[2]]
        is_as_predicted = self.crop is None and size == self.size
        image = resample(image if is_as_predicted else halved_towards(image, zoomed), zoomed)

        pipeline = self._pipeline(size)
        pipeline.set_random_seed(int(random.integers(2**32)))
        mask = {"mask": coordinate_map(zoomed, window / np.tile(shape, 2))} if self.origin_stride else {}
        result = pipeline(image=image, bboxes=np.column_stack([fractions[rows], rows]).astype(np.float32), **mask)
        image, kept = result["image"], np.asarray(result["bboxes"], np.float32).reshape(-1, 5)
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise DetectError("augment must leave uint8 RGB arrays. The network normalises them itself.")
        if image.shape[1::-1] != size:  # One of the user's transforms has cropped or turned it.
            image = resample(image, size)
        stride = self.origin_stride
        origins = cell_origins(result["mask"], (size[0] // stride, size[1] // stride)) if stride else None
        return Augmented(image, kept[:, :4] * np.array(size * 2, np.float32), kept[:, 4].astype(np.int64), origins)

    def _pipeline(self, size: tuple[int, int]) -> A.Compose:
        if size not in self._pipelines:
            place = "random" if self.scale > 1 else "top_left"
            crop = A.RandomCrop(size[1], size[0], pad_if_needed=True, pad_position=place, fill=PAD_VALUE)
            boxes = A.BboxParams("albumentations", min_visibility=MIN_VISIBLE, check_each_transform=False)
            self._pipelines[size] = A.Compose([crop, *self.transforms], bbox_params=boxes)
        return self._pipelines[size]
