"""Following where each cell of an augmented input came from, by sending a map of coordinates along with its pixels."""

import cv2
import numpy as np

# Transforms fill a mask with zeros. This keeps a zero, and a mean that takes one in, from reading as a coordinate.
_OFFSET = 4


def coordinate_map(size: tuple[int, int], window: np.ndarray) -> np.ndarray:
    """float32 [H, W, 2] for a (width, height) `size` that shows the xyxy `window`, in fractions of an image."""
    coordinates = np.empty((size[1], size[0], 2), np.float32)
    across, down = (np.linspace(window[axis], window[axis + 2], 2 * size[axis] + 1)[1::2] for axis in (0, 1))
    coordinates[..., 0], coordinates[..., 1] = across + _OFFSET, down[:, None] + _OFFSET
    return coordinates


def cell_origins(coordinates: np.ndarray, cells: tuple[int, int]) -> np.ndarray:
    """A transformed `coordinate_map` -> [rows, columns, 2] (x, y) in fractions of the image, negative in padding."""
    return cv2.resize(coordinates, cells, interpolation=cv2.INTER_LINEAR) - _OFFSET
