"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
from pathlib import Path
from typing import Any

from detect.errors import DetectError


def write_atomic(path: Path, content: str | bytes | memoryview) -> None:
    """Replace `path` with `content` in one step, once it is safely on disk. Text is written as UTF-8."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise DetectError(f"Could not write {path}: {error.strerror}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
