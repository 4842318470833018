"""The learning rate along a run."""

import math

from detect.config.schema import TrainConfig

MAX_WARMUP = 0.1


def rate_factor(train: TrainConfig, step: int, progress: float) -> float:
    """The share of the peak rate for the step after `step` others, `progress` (0..1) of the way through the run."""
    warmup = min(1.0, max((step + 1) / max(train.warmup_steps, 1), progress / MAX_WARMUP))
    if train.schedule == "step":
        return warmup * 0.1 ** sum(progress >= point for point in train.decay_at)
    if train.schedule == "trapezoid":
        return warmup * min(1.0, 2 * max(0.0, 1 - progress))
    return warmup * (1 + math.cos(math.pi * min(progress, 1.0))) / 2
