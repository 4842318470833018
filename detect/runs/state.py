"""Where a run has got to. Plain data, stored in last.pt."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class EpochTotals:
    """Sums over the steps of the epoch that is under way."""

    steps: int = 0  # skipped ones too
    skipped: int = 0
    losses: dict[str, float] = field(default_factory=dict)  # by the criterion's names
    seconds: float = 0.0
    waiting: float = 0.0  # the part of `seconds` spent waiting for the loader
    lr: float = 0.0  # of the latest step


@dataclass
class RunState:
    """All that the training loop must know to go on, but for the weights and the optimiser."""

    epoch: int = 0  # finished ones
    step: int = 0
    seconds: float = 0.0  # of training; validation is not counted
    current: EpochTotals = field(default_factory=EpochTotals)
    history: list[dict[str, Any]] = field(default_factory=list)  # the rows of metrics.jsonl
    validated_at: float = 0.0  # the run's progress, 0..1, at the last validation
    best_ap: float = -1.0  # COCO's, over IoU 0.5 to 0.95
    best_epoch: int = 0
    since_best: int = 0  # validations
    first_loss: float | None = None
    lost_images: list[str] = field(default_factory=list)  # a line on each training image that had to be skipped
    results: dict[str, Any] | None = None  # results.json; set when the run is finished

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "RunState":
        return RunState(**{**stored, "current": EpochTotals(**stored["current"])})

    def add_step(self, losses: dict[str, float] | None, seconds: float, lr: float) -> None:
        """Count a step. `losses` is None if it was skipped."""
        totals = self.current
        self.step += 1
        self.seconds += seconds
        totals.steps += 1
        totals.seconds += seconds
        totals.lr = lr
        if losses is None:
            totals.skipped += 1
            return
        totals.losses = {name: totals.losses.get(name, 0.0) + loss for name, loss in losses.items()}
        if self.first_loss is None:
            self.first_loss = sum(losses.values())

    def epoch_losses(self) -> list[float]:
        """The mean loss of each finished epoch that took a step."""
        return [row["loss"] for row in self.history if row["loss"] is not None]


def loss_terms(row: dict[str, Any]) -> list[str]:
    """The names of the training loss's terms in a row."""
    return [key for key in row if key.endswith("_loss") and not key.startswith("val_")]
