"""Cutting each object that was found out of its image."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from detect.inference.outputs import Picture
from detect.inference.prediction import Prediction

# What some file system refuses in a name, or reads as a way to another folder.
_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)$).')
_LONGEST_NAME = 200  # bytes


def cut_out(found: Prediction, pixels: np.ndarray, name: Path) -> list[Picture]:
    """Each box of the [H, W, 3] `pixels`, grown to whole pixels, as crops/CLASS/STEM_NUMBER in the format of `name`."""
    size = np.array(found.size)
    starts = np.floor(found.boxes[:, :2]).clip(0, size - 1).astype(int)
    ends = np.ceil(found.boxes[:, 2:]).clip(starts + 1, size).astype(int)
    crops = []
    for number, (kind, (left, top), (right, bottom)) in enumerate(zip(found.names, starts, ends, strict=True), 1):
        path = Path("crops", _folder_name(kind), f"{_shortened(name.stem)}_{number}{name.suffix}")
        crops.append(Picture.of(Image.fromarray(pixels[top:bottom, left:right]), path, quality=95))
    return crops


def _folder_name(name: str) -> str:
    return _shortened(_UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", name))


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
