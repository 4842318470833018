"""Where `detect predict` writes: under names that are free, and never half a file."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from detect.files import written_aside


class OutputFolder:
    """Hands out names that no file has, so nothing in the folder is replaced, be it an input or an earlier result."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._tried: Counter[Path] = Counter()

    def free(self, name: Path) -> Path:
        """`name` under the root, or else the first of NAME-2, NAME-3 ... that is free. Write it before asking again."""
        path = wanted = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(path):
            self._tried[name] += 1
            path = wanted.with_stem(f"{wanted.stem}-{self._tried[name] + 1}")
        return path


def appearing(path: Path) -> AbstractContextManager[Path]:
    """`written_aside` under a short name that keeps the suffix, from which video writers take their format."""
    return written_aside(path, f".partial-{os.getpid()}{path.suffix}")


@contextmanager
def json_list(path: Path) -> Iterator[Callable[[Any], None]]:
    """A function that adds an item to a JSON list in `path`, one a line, keeping none in memory."""
    with appearing(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        separator = ""

        def add(item: Any) -> None:
            nonlocal separator
            file.write(f"{separator}\n{json.dumps(item, ensure_ascii=False)}")
            separator = ","

        file.write("[")
        yield add
        file.write("\n]\n")
