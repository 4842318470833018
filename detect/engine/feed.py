"""Handing the trainer each step's batches."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, wait

from detect.loading.loader import Batch


class StepFeed:
    """Takes `parts` batches at a time from `loader`. Given a spare `thread`, it loads them as the caller works."""

    def __init__(self, loader: Iterator[Batch], parts: int, thread: Executor | None = None) -> None:
        self.loader, self.parts, self.thread = loader, parts, thread
        self._upcoming: Future[list[Batch]] | None = None

    def load_ahead(self) -> None:
        """Start loading what the next `take` returns."""
        if self.thread:
            self._upcoming = self.thread.submit(self._load)

    def take(self) -> list[Batch]:
        upcoming, self._upcoming = self._upcoming, None
        return upcoming.result() if upcoming else self._load()

    def close(self) -> None:
        """Let any loading end, so that the loader can be shut."""
        wait([self._upcoming] if self._upcoming else [])

    def _load(self) -> list[Batch]:
        return [next(self.loader) for _ in range(self.parts)]
