"""Writing CSV that a spreadsheet opens as it was meant."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from detect.utils.files import write_atomic
from detect.utils.folders import record_output
from detect.utils.text import printable


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write numbers as numbers, text as text, and None as an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in chain([header], rows))
    # Excel reads UTF-8 only after a byte-order mark, which simple programs take for part of the first name.
    content = text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
    write_atomic(path, content)
    record_output(path, len(content))


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)
