"""Where a run has got to. Plain data, stored in last.pt."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class EpochTotals:
    steps: int = 0  # skipped ones too
    skipped: int = 0
    class_loss: float = 0.0
    box_loss: float = 0.0
    seconds: float = 0.0
    waiting: float = 0.0  # the part of `seconds` spent waiting for the loader
    lr: float = 0.0


@dataclass
class RunState:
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
    lost_images: list[str] = field(default_factory=list)  # why each training image that was skipped was
    results: dict[str, Any] | None = None  # results.json; set when the run is finished

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "RunState":
        # Format 1 kept a best score of another kind. The next validation sets this one.
        stored = {key: value for key, value in stored.items() if key != "best_map"}
        return RunState(**{**stored, "current": EpochTotals(**stored["current"])})
