"""Bringing pixels of any depth and number of bands to 8-bit RGB."""

from typing import Literal

import numpy as np
from PIL import Image

from detect.errors import DetectError

# How values deeper than 8 bits are scaled. 8-bit images are never scaled.
#   (black, white)  These values become 0 and 255, in every image.
#   "per_image"     Each image is scaled by the smallest usual range that holds it.
#   "format_1"      The rule of format 1 checkpoints: "per_image", but 16-bit colour keeps only its high byte and a
#                   fourth band is always transparency.
PixelRange = tuple[float, float] | Literal["per_image", "format_1"]


def check_image_array(pixels: np.ndarray) -> None:
    """Raise DetectError unless `pixels` are [H, W] or [H, W, 1, 3 or 4] numbers."""
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channels not in (1, 3, 4) or not pixels.size or pixels.dtype.kind not in "buif":
        raise DetectError(f"An image array must be [height, width, 3] RGB, not {pixels.dtype} {list(pixels.shape)}.")


def to_rgb8(pixels: np.ndarray, pixel_range: PixelRange = "per_image") -> np.ndarray:
    """[H, W] or [H, W, 1, 3 or 4] numbers of any type -> uint8 [H, W, 3]. Transparent pixels become white."""
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if channels == 4 and pixel_range != "format_1":
        colour = _scaled(pixels[..., :3], pixel_range)
        if not is_transparency(pixels[..., 3]):
            return np.ascontiguousarray(colour)
        pixels = np.dstack([colour, _scaled(pixels[..., 3], "per_image")])
    pixels = _scaled(pixels, pixel_range)
    if channels == 1:
        return np.repeat(pixels.reshape(*pixels.shape[:2], 1), 3, axis=2)
    if channels == 4:
        image = Image.fromarray(pixels)
        return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))
    return np.ascontiguousarray(pixels)


def is_transparency(band: np.ndarray) -> bool:
    """Whether an [H, W] fourth band is a mask, which is mostly clear or opaque, and not infrared or depth."""
    sample = band[::4, ::4]
    opaque = np.iinfo(band.dtype).max if band.dtype in (np.uint8, np.uint16) else band.max()
    return bool(np.mean((sample == 0) | (sample >= 0.98 * opaque)) >= 0.5)


def usual_white(peak: float, dtype: np.dtype) -> float:
    """The top of the smallest usual range that holds `peak`. 12-bit cameras store their values in 16 bits."""
    tops = (255, 4095, 65535) if dtype.kind in "ui" else (1, 255, 4095, 65535)
    return next((top for top in tops if peak <= top * 1.001), peak)


def _scaled(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float32)
    if isinstance(pixel_range, str) or pixels.dtype == bool:
        values = np.nan_to_num(values, copy=False, posinf=0).clip(min=0)
        black, white = 0.0, usual_white(float(values.max()), pixels.dtype)
    else:
        black, white = pixel_range
        values = np.nan_to_num(values, copy=False, nan=black).clip(black, white)
    return ((values - black) * (255 / (white - black))).round().clip(max=255).astype(np.uint8)
