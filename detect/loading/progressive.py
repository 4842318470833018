"""Progressive resizing: a run starts on smaller images, which cost less, and grows them to full size."""

from collections.abc import Callable
from dataclasses import dataclass

FULL_SIZE_AT = 0.75  # of the run; the rest is at the size that the model will be used at
_STEP = 32  # the backbone's last stride
_SMALLEST = 64
_SAMPLES = 100


@dataclass(frozen=True)
class ProgressiveResizing:
    """The input's size along a run.

    Args:
        full_size: the final (width, height).
        start_scale: the first size, as a share of each full side.
        is_allowed: whether the network takes a size. The full size stands in for one that it does not.
    """

    full_size: tuple[int, int]
    start_scale: float = 1.0
    is_allowed: Callable[[tuple[int, int]], bool] = lambda size: True

    def size_at(self, progress: float) -> tuple[int, int]:
        """The (width, height) to train at, `progress` (0..1) of the way through the run."""
        shortfall = (1 - self.start_scale) * max(0.0, 1 - progress / FULL_SIZE_AT)
        width, height = (max(_SMALLEST, side - _STEP * round(side * shortfall / _STEP)) for side in self.full_size)
        return (width, height) if self.is_allowed((width, height)) else self.full_size

    def mean_pixels(self, start: float, end: float) -> float:
        """The input's mean area between two points of the run's progress."""
        sizes = (self.size_at(start + (end - start) * index / _SAMPLES) for index in range(_SAMPLES))
        return sum(width * height for width, height in sizes) / _SAMPLES
