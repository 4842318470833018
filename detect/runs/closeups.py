"""Zoomed crops of single boxes, as the report and the audit show them."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from pydantic import BaseModel

from detect.errors import DetectError
from detect.structures.table import AnnotationTable
from detect.utils.images import read_reduced
from detect.utils.pixels import PixelRange

CLOSEUP_SIDE = 192
_CONTEXT = 1.8  # a crop's side over its boxes' longer one
_LEAST_SIDE = 40  # pixels of the image

Corners = tuple[float, float, float, float]


class Box(BaseModel):
    corners: Corners
    name: str
    fate: str  # "hit", "ignored", or what went wrong
    score: float | None = None


class Closeup(BaseModel):
    """A label beside a prediction. Either may be absent."""

    name: str  # the image's
    window: Corners  # the part of the image that `jpeg` shows
    jpeg: str  # base64; empty if the image could not be read
    truth: Box | None
    found: Box | None
    neighbours: list[Corners]  # the other labels in the window


def make_box(corners: np.ndarray, name: str, fate: str, score: float | None = None) -> Box:
    return Box(corners=_rounded(corners), name=name, fate=str(fate), score=score and round(float(score), 3))


def closeup(
    table: AnnotationTable, index: int, truth: Box | None, found: Box | None, pixel_range: PixelRange
) -> Closeup:
    """A square crop of image `index` round one or two boxes."""
    corners, size = np.array([box.corners for box in (truth, found) if box]), table.sizes[index].clip(min=1)
    low, high = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)
    sides = np.minimum(max(_CONTEXT * (high - low).max(), _LEAST_SIDE), size)
    start = ((low + high - sides) / 2).clip(0, size - sides)
    window = np.concatenate([start, start + sides])
    boxes = table.boxes[table.rows(index)]
    inside = (boxes[:, :2] < window[2:]).all(axis=1) & (boxes[:, 2:] > window[:2]).all(axis=1)
    neighbours = [box for box in map(_rounded, boxes[inside][:30]) if truth is None or box != truth.corners]
    jpeg = picture(table, index, window.tolist(), CLOSEUP_SIDE, pixel_range)
    name = file_name(table, index)
    return Closeup(name=name, window=_rounded(window), jpeg=jpeg, truth=truth, found=found, neighbours=neighbours)


def picture(table: AnnotationTable, index: int, window: Sequence[float], side: int, pixel_range: PixelRange) -> str:
    """The xyxy `window` of an image as a base64 JPEG, with at most `side` pixels on its longer side."""
    sides = np.subtract(window[2:], window[:2])
    scale = min(1.0, side / sides.max())
    width, height = (math.ceil(scale * each) for each in table.size(index))
    try:
        pixels, size = read_reduced(table.image(index), (max(width, 1), max(height, 1)), pixel_range)
    except DetectError:
        return ""  # It was scored a moment ago, and a run must not fail at its very end for want of a picture.
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    box = (np.divide(window, size * 2).clip(0, 1) * (image.size * 2)).tolist()
    image.resize(np.ceil(scale * sides).astype(int).tolist(), box=box).save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def file_name(table: AnnotationTable, index: int) -> str:
    return table.path(index).name.encode(errors="backslashreplace").decode()


def _rounded(corners: np.ndarray) -> Corners:
    x1, y1, x2, y2 = (round(float(value), 1) for value in corners)
    return x1, y1, x2, y2
