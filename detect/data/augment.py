"""Random changes to a training image and its boxes. The only module that imports albumentations."""

import os

import numpy as np

from detect.resize import PAD_VALUE, Resize, resample

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it calls the network

import albumentations as A  # noqa: E402

MIN_VISIBLE = 0.25  # the share of a box that must survive the crop for it to be taught


class Augment:
    """Resizes to the network's input with a random zoom, then crops or pads, flips and changes colour."""

    def __init__(
        self, resize: Resize, *, flip: float = 0.5, vertical_flip: float = 0.0, scale: float = 1.5, color: float = 0.2
    ) -> None:
        self.resize, self.scale = resize, scale
        width, height = resize.size
        place = "random" if scale > 1 else "top_left"
        steps = [
            A.RandomCrop(height, width, pad_if_needed=True, pad_position=place, fill=PAD_VALUE),
            A.HorizontalFlip(p=flip),
            A.VerticalFlip(p=vertical_flip),
        ]
        if color:
            steps += [
                A.RandomBrightnessContrast(color / 2, color, p=0.8),
                A.HueSaturationValue(color * 25, color * 100, 0, p=0.5),
            ]
        boxes = A.BboxParams("albumentations", min_visibility=MIN_VISIBLE, check_each_transform=False)
        self.steps = A.Compose(steps, bbox_params=boxes)

    @property
    def largest(self) -> tuple[int, int]:
        """The most (width, height) that a zoom can ask of an image, so decoding more is waste."""
        return round(self.resize.size[0] * self.scale), round(self.resize.size[1] * self.scale)

    def __call__(
        self, image: np.ndarray, original: tuple[int, int], boxes: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Augment uint8 [h, w, 3] `image`, whose [M, 4] `boxes` are in the pixels of its `original` (width, height).

        Returns the uint8 [H, W, 3] input, the [K, 4] boxes still in view, and their [K] rows in `boxes`.
        The result depends on `seed` alone, whichever process computes it.
        """
        random = np.random.default_rng(seed)
        image = resample(image, self.resize.content(original, zoom=self.scale ** random.uniform(-1, 1)))
        unit = (boxes / np.tile(original, 2)).clip(0, 1).astype(np.float32)  # it raises on a box a hair outside
        rows = np.flatnonzero((unit[:, 2:] > unit[:, :2]).all(1))
        self.steps.set_random_seed(int(random.integers(2**32)))
        result = self.steps(image=image, bboxes=np.column_stack([unit[rows], rows]).astype(np.float32))
        kept = np.asarray(result["bboxes"], np.float32).reshape(-1, 5)
        return result["image"], kept[:, :4] * np.array(self.resize.size * 2, np.float32), kept[:, 4].astype(np.int64)
