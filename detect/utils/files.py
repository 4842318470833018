"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detect.errors import DetectError


@contextmanager
def written_aside(path: Path, name: str | None = None) -> Iterator[Path]:
    """A file beside `path` to write bit by bit, which becomes `path` if all goes well.

    Its default `name` is always the same, so what a kill leaves is reused by the next write.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(name or f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def folder_written_aside(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose content moves to the new or empty `folder` if all goes well."""
    made, partial = not folder.exists(), folder / f".partial-{os.getpid()}"
    partial.mkdir(parents=True)
    try:
        yield partial
        for path in list(partial.iterdir()):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(partial)
        if made and not any(folder.iterdir()):
            folder.rmdir()


def write_atomic(path: Path, content: str | bytes | memoryview) -> None:
    """Replace `path` with `content` in one step, once it is safely on disk. Text is written as UTF-8."""
    try:
        with written_aside(path) as partial, partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise DetectError(f"Could not write {path}: {error.strerror}.") from error


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
