"""A run's hits and mistakes, added up."""

from collections.abc import Sequence
from typing import NamedTuple

from detect.runs.analysis import ClassFigures
from detect.runs.mistakes import FALSE_KINDS, KINDS


class Tally(NamedTuple):
    """Counts at a run's score threshold, for one class or for all."""

    objects: int
    hits: int
    mistakes: dict[str, int]

    @staticmethod
    def of(classes: Sequence[ClassFigures]) -> "Tally":
        mistakes = {kind: sum(each.mistakes.get(kind, 0) for each in classes) for kind in KINDS}
        return Tally(sum(each.objects for each in classes), sum(each.hits for each in classes), mistakes)

    @property
    def detections(self) -> int:
        return self.hits + sum(self.mistakes[kind] for kind in FALSE_KINDS)

    @property
    def precision(self) -> float | None:
        return self.hits / self.detections if self.detections else None

    @property
    def recall(self) -> float | None:
        return self.hits / self.objects if self.objects else None

    @property
    def f1(self) -> float | None:
        return 2 * self.hits / (self.detections + self.objects) if self.objects else None
