"""What goes into scoring and what comes out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detect.structures.table import DECIMALS


@dataclass
class Detections:
    """D detections on the images of an annotation table."""

    images: np.ndarray  # int64 [D] index into the table
    boxes: np.ndarray  # float [D, 4] xyxy, 0-based pixels
    scores: np.ndarray  # float [D]
    labels: np.ndarray  # int64 [D] index into the table's classes

    def __post_init__(self) -> None:
        self.images, self.labels = np.asarray(self.images, np.int64), np.asarray(self.labels, np.int64)
        self.boxes, self.scores = np.asarray(self.boxes).reshape(-1, 4), np.asarray(self.scores)
        if not len(self.images) == len(self.boxes) == len(self.scores) == len(self.labels):
            raise ValueError("images, boxes, scores and labels must have the same length")

    def __len__(self) -> int:
        return len(self.images)

    def select(self, rows: np.ndarray) -> Detections:
        return Detections(self.images[rows], self.boxes[rows], self.scores[rows], self.labels[rows])

    @classmethod
    def of_images(cls, images: Sequence[int], found: Sequence[Sequence[np.ndarray]]) -> Detections:
        """Join the boxes, scores and labels that were `found` in each of one or more `images`."""
        columns = (np.concatenate(column) for column in zip(*found, strict=True))
        return cls(np.repeat(images, [len(boxes) for boxes, _, _ in found]), *columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        if not parts:
            return cls(np.zeros(0), np.zeros((0, 4)), np.zeros(0), np.zeros(0))
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


@dataclass
class Scores:
    """Average precisions in 0..1. A class with no ground truth has None, and stays out of `map`."""

    metric: str
    map: float
    per_class: dict[str, float | None]
    extra: dict[str, float | None] = field(default_factory=dict)
    images: int = 0  # how many were scored
    images_in_train_and_val: int = 0  # those of them that the model was trained on, or on look-alikes of
    notes: list[str] = field(default_factory=list)  # what else a reader of the score should know

    def to_json(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "map": self.map,
            "per_class": self.per_class,
            **self.extra,
            "images": self.images,
            "images_in_train_and_val": self.images_in_train_and_val,
            **({"notes": self.notes} if self.notes else {}),
        }


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    """[K, 4] xyxy -> COCO's float64 (x, y, width, height)."""
    exact = boxes.astype(np.float64)
    return np.hstack([exact[:, :2], exact[:, 2:] - exact[:, :2]]).round(DECIMALS)


def mean_of_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
