"""Data passed from Python: a sequence or a torch Dataset of (image, xyxy boxes, class names)."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detect.data.formats.labels import Labels, to_table
from detect.data.problems import Findings
from detect.errors import DetectError
from detect.structures.table import AnnotationTable
from detect.utils.images import as_array, decode, read_header

_ONE_AT_A_TIME = threading.Lock()  # Images are read on several threads, and a user's Dataset may not allow that.


class ChangingItem(ValueError):
    """An item that is not the same each time. It is no DetectError, which would pass for one unreadable image."""


class ItemImages:
    """Fetches the image that a table's path, such as "train_data[7]", stands for."""

    def __init__(self) -> None:
        self.items: dict[str, Any] = {}
        self.boxes: dict[str, np.ndarray] = {}

    def __call__(self, path: str) -> Path | np.ndarray:
        if path not in self.boxes:  # One split may be files and the other items.
            return Path(path)
        name, _, index = path.removesuffix("]").rpartition("[")
        image, boxes, _ = _fetch(self.items[name], int(index), path)
        if not np.array_equal(boxes, self.boxes[path], equal_nan=True):
            raise ChangingItem(
                f"{path} has other boxes each time that it is read. Return the image and its boxes as they are, and "
                "pass any random transforms as augment=."
            )
        return image


def read_items(name: str, items: Any, images: ItemImages, findings: Findings) -> AnnotationTable:
    """The table of `items`, checked as labels from files are. `name` is the argument that they were passed as."""
    if not hasattr(items, "__len__") or not hasattr(items, "__getitem__") or isinstance(items, str | bytes):
        raise DetectError(f"{name} must be a list or a Dataset with a length, of (image, boxes, class names).")
    images.items[name] = items
    paths = [f"{name}[{index}]" for index in range(len(items))]
    sizes, labels, classes = [], [], dict[str, int]()
    for index, path in enumerate(paths):
        image, images.boxes[path], names = _fetch(items, index, path)
        sizes.append(_upright_size(image, path))
        labels += [classes.setdefault(each, len(classes)) for each in names]
    boxes = [images.boxes[path] for path in paths]
    source = Labels(
        names=paths,
        paths=paths,
        origins=paths,
        sizes=np.array(sizes, np.int64).reshape(-1, 2),
        owners=np.repeat(np.arange(len(paths)), np.array([len(each) for each in boxes], np.int64)),
        boxes=np.concatenate([np.zeros((0, 4)), *boxes]),
        units="pixels",
        classes=list(classes),
        labels=np.array(labels, np.int64),
    )
    return replace(to_table(source, findings, open_images=False), fetch_image=images)


def _fetch(items: Any, index: int, path: str) -> tuple[Path | np.ndarray, np.ndarray, list[str]]:
    with _ONE_AT_A_TIME:
        item = items[index]
        if not isinstance(item, tuple | list) or len(item) != 3 or isinstance(item[2], str):
            raise DetectError(f"{path} must be (image, [K, 4] xyxy boxes, a list of K class names).")
        image, boxes, names = item
        try:
            image = Path(image).expanduser() if isinstance(image, str | os.PathLike) else as_array(image)
        except DetectError as error:
            raise DetectError(f"{path}: {error}") from None
    boxes = np.array(boxes.tolist() if hasattr(boxes, "tolist") else boxes, np.float64)
    names = [str(each) for each in (names.tolist() if hasattr(names, "tolist") else names)]
    if boxes.shape != (len(names), 4) and (boxes.size or names):
        raise DetectError(f"{path} has {len(names)} class names, so its boxes must be [{len(names)}, 4] xyxy.")
    return image, boxes.reshape(-1, 4), names


def _upright_size(image: Path | np.ndarray, path: str) -> tuple[int, int]:
    try:
        if isinstance(image, np.ndarray):
            return decode(image).size
        width, height, orientation = read_header(image)
    except DetectError as error:
        raise DetectError(f"{path}: {error}") from None
    return (height, width) if orientation > 4 else (width, height)
