"""The one resize that training, validation and prediction share."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from detect.utils.pixels import PixelRange

PAD_VALUE = 114
STRIDE = 32  # The backbone's coarsest. An input of whole cells has the same anchors as a crop of it.


@dataclass(frozen=True)
class Resize:
    """Brings an image to the network's input.

    Args:
        size: the (width, height) that it is resized into.
        mode: "stretch" fills `size`. "pad" keeps the image's shape, and fills the rest on the right and below. "fit"
            keeps its shape to the nearest `STRIDE` pixels and adds nothing, so each image has an input of its own size.
        pixel_range: how to read the images that are deeper than 8 bits.
    """

    size: tuple[int, int]
    mode: Literal["stretch", "pad", "fit"] = "stretch"
    pixel_range: PixelRange = "per_image"

    def content(self, original: tuple[int, int], zoom: float = 1.0) -> tuple[int, int]:
        """The (width, height) that an image of `original` size takes in the input, before any padding."""
        across, down = self.size[0] / original[0], self.size[1] / original[1]
        if self.mode != "stretch":
            across = down = min(across, down)
        width, height = original[0] * across, original[1] * down
        if self.mode == "fit":
            width, height = (STRIDE * max(1, round(side / STRIDE)) for side in (width, height))
        return max(1, round(width * zoom)), max(1, round(height * zoom))

    def __call__(self, image: np.ndarray, original: tuple[int, int]) -> np.ndarray:
        """uint8 [h, w, 3], perhaps decoded smaller than its `original` (width, height) -> uint8 [H, W, 3]."""
        width, height = self.content(original)
        image = resample(image, (width, height))
        if self.mode != "pad":
            return image
        below, right = self.size[1] - height, self.size[0] - width
        return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3)


def resample(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """uint8 [h, w, 3] -> uint8 [size[1], size[0], 3]."""
    # Past a half, bilinear sampling skips pixels and thin things vanish. Averaging areas is slower, but sees them all.
    shrink = max(image.shape[1] / size[0], image.shape[0] / size[1])
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrink > 2 else cv2.INTER_LINEAR)


def halved_towards(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Halve each side of `image` while it is over twice `size`'s. This is far quicker than averaging uneven areas."""
    while True:
        across, down = (2 if side > 2 * wanted else 1 for side, wanted in zip(image.shape[1::-1], size, strict=True))
        if across == down == 1:
            return image
        image = cv2.resize(image, (image.shape[1] // across, image.shape[0] // down), interpolation=cv2.INTER_LINEAR)
