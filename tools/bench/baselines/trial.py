"""What every baseline is given, and what it hands back."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

TRAIN, VAL = "VOC2007/ImageSets/Main/train.txt", "VOC2007/ImageSets/Main/val.txt"

ImageDetections = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # [D, 4] boxes in the original's pixels, [D] scores, [D] labels
Predict = Callable[[list[Path]], list[ImageDetections]]


@dataclass
class Trial:
    """One training against the clock, which started before the baseline's process did."""

    root: Path
    folder: Path
    device: torch.device
    started: float
    minutes: float
    lr: float
    weights: int = 0
    images: int = 0  # trained on, so far
    ready: tuple[float, Predict] | None = None  # the minute at which the model was ready, and the model

    @property
    def elapsed(self) -> float:
        return (time.time() - self.started) / 60

    def note_step(self, images: int) -> None:
        self.images += images

    def keep(self, predict: Predict) -> None:
        self.ready = self.elapsed, predict
