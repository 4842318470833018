"""Printing and progress bars. Users' text is never read as markup or as control codes."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from detect.utils.text import printable, printable_lines

Item = TypeVar("Item")


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:  # type: ignore[override]
        return super().render_str(printable_lines(text), **options)

    def on_broken_pipe(self) -> None:
        """The reader has seen enough, as in `detect train | head`. The job goes on unheard."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars with the time left, which vanish when done. Give each task a `note`. A log file gets none of them."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=console.quiet or not (console.is_terminal or console.is_jupyter),
    ) as progress:
        yield progress


def track(items: Iterable[Item], description: str, total: int | None, bars: Progress | None = None) -> Iterator[Item]:
    """Yield `items` under a bar, which joins `bars` if they are showing already."""
    if bars is None:
        with progress_bars() as own:
            yield from track(items, description, total, own)
        return
    task = bars.add_task(printable(description), total=total, note="")
    try:
        for item in items:
            yield item
            bars.advance(task)
    finally:
        bars.remove_task(task)
