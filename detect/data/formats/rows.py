"""Gathering a source image by image, for the formats that name each box's class and give it in 0-based pixels."""

from collections.abc import Iterable, Sequence

import numpy as np

from detect.data.formats.labels import Labels
from detect.utils.limits import MAX_COORDINATE
from detect.utils.paths import stem_of


class Rows:
    """The images and boxes so far. `classes` are those that the source lists, whether or not they are used."""

    def __init__(self, classes: Iterable[str] = ()) -> None:
        self.classes = {name: label for label, name in enumerate(dict.fromkeys(classes))}
        self.files: dict[str, int] = {}
        self._sizes: list[tuple[float, float]] = []
        self._boxes: list[tuple[float, ...]] = []  # each one's image, label, angle and corners

    def add_image(self, file: str, width: float = 0, height: float = 0) -> int:
        """The index of the image `file`, which is added if it is new."""
        if file not in self.files:
            self.files[file] = len(self.files)
            self._sizes.append((width, height))
        return self.files[file]

    def add_box(self, image: int, name: str, corners: Sequence[float], angle: float = 0.0) -> None:
        self._boxes.append((image, self.classes.setdefault(name, len(self.classes)), angle, *corners))

    def to_labels(self, paths: list[str], origins: list[str], always_upright: bool = False) -> Labels:
        """`paths` are the images' files, and `origins` the files to name when their boxes are flawed."""
        rows = np.array(self._boxes, np.float64).reshape(-1, 7)
        stems = [stem_of(file) for file in self.files]
        return Labels(
            names=stems if len(set(stems)) == len(stems) else list(self.files),
            paths=paths,
            origins=origins,
            sizes=np.nan_to_num(self._sizes).reshape(-1, 2).clip(0, MAX_COORDINATE).round().astype(np.int64),
            owners=rows[:, 0].astype(np.int64),
            boxes=rows[:, 3:],
            units="pixels",
            classes=list(self.classes),
            labels=rows[:, 1].astype(np.int64),
            angles=rows[:, 2],
            always_upright=always_upright,
        )


def extent(points: Sequence[Sequence[float]]) -> list[float]:
    """The xyxy box round one or more (x, y) points."""
    corners = np.array(points, np.float64).reshape(len(points), 2)
    return [*corners.min(axis=0), *corners.max(axis=0)]
