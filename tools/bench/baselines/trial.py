"""What every baseline is given, and what it hands back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

TRAIN, VAL = "VOC2007/ImageSets/Main/train.txt", "VOC2007/ImageSets/Main/val.txt"
SNAPSHOT_AT = 0.25  # of the budget: a peer's weights are also kept then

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
    losses: list[float] = field(default_factory=list)  # of each step
    images: int = 0  # trained on, so far
    models: list[tuple[float, Predict]] = field(default_factory=list)  # each with the minute at which it was ready

    @property
    def elapsed(self) -> float:
        return (time.time() - self.started) / 60

    @property
    def snapshot_due(self) -> bool:
        return not self.models and self.elapsed >= SNAPSHOT_AT * self.minutes

    def note_step(self, loss: Any, images: int) -> None:
        self.losses.append(float(loss.detach()))
        self.images += images

    def keep(self, predict: Predict) -> None:
        self.models.append((self.elapsed, predict))
