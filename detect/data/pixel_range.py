"""Settling one range of values for all the images of a data set that are deeper than 8 bits."""

from collections.abc import Sequence

import numpy as np

from detect.structures.table import AnnotationTable
from detect.utils.images import decode
from detect.utils.pixels import PixelRange, usual_white

_IMAGES, _VALUES_AN_IMAGE, _BOXES_AN_IMAGE = 100, 10_000, 20
_NO_DATA = -9999  # Maps mark missing values with this or less.


def settle_pixel_range(table: AnnotationTable, deep_images: Sequence[int]) -> PixelRange:
    """The (black, white) values for a training table, given the indices of its deep images.

    The range holds nearly all of the pixels, so a hot one cannot stretch it. It holds nearly all of the objects' own
    pixels too, however small a share of the images they are.
    """
    random = np.random.default_rng(0)
    everywhere, in_objects, dtype = [], [], np.dtype(np.uint16)
    for index in deep_images[:: len(deep_images) // _IMAGES + 1]:
        pixels = np.atleast_3d(decode(table.image(index)).pixels)[..., :3]
        dtype = pixels.dtype
        everywhere.append(_sample(pixels, _VALUES_AN_IMAGE, random))
        for left, top, right, bottom in table.boxes[table.rows(index)][:_BOXES_AN_IMAGE].round().astype(int):
            in_objects.append(_sample(pixels[top:bottom, left:right], _VALUES_AN_IMAGE // _BOXES_AN_IMAGE, random))
    ends = [*_percentiles(everywhere, 0.5), *_percentiles(in_objects, 2)]
    if not ends or min(ends) == max(ends):
        return "per_image"
    black, white = min(ends), max(ends)
    # Data that fills most of a usual range keeps it, so that a 16-bit copy of a photo reads as the photo does.
    top = usual_white(white, dtype)
    return (0.0, float(top)) if black >= 0 and white - black > top / 2 else (black, white)


def _sample(pixels: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    if not pixels.size:
        return np.zeros(0)
    return pixels[tuple(random.integers(side, size=count) for side in pixels.shape)].astype(np.float64)


def _percentiles(samples: list[np.ndarray], tail: float) -> list[float]:
    values = np.concatenate([np.zeros(0), *samples])
    values = values[np.isfinite(values) & (values > _NO_DATA)]
    return np.percentile(values, [tail, 100 - tail], method="nearest").tolist() if len(values) else []
