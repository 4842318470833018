"""The part of an epoch's time that later epochs will not take, which a forecast of the time left must leave out."""

import statistics
from dataclasses import dataclass, field

_STALL = 5  # A step that takes this many times the usual is compiling kernels or recording a graph.


@dataclass
class OneOffTime:
    """Seconds spent on warming up, and on filling a cache, in the steps of one epoch."""

    _caching: float = 0.0
    _steps: list[float] = field(default_factory=list)

    def note_step(self, seconds: float, caching_so_far: float) -> None:
        """`seconds` is without any wait for the loader. `caching_so_far` is over all of the epoch's steps."""
        self._steps.append(seconds - (caching_so_far - self._caching))
        self._caching = caching_so_far

    @property
    def seconds(self) -> float:
        usual = statistics.median(self._steps or [0.0])
        return self._caching + sum(step - usual for step in self._steps if step > _STALL * usual)
