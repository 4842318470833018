"""How large a data set may be, and reading its files within that.

Each limit is far above real data, and refuses a mistake before it fills the memory.
"""

import json
from pathlib import Path

MAX_BOXES_PER_IMAGE = 100_000
MAX_CLASSES = 20_000
MAX_COORDINATE = 1e9
MAX_LABEL_BYTES = 64 * 2**20  # one image's XML or text file, or a list of classes
MAX_LIST_BYTES = 4 * 2**30  # a COCO file, a split file or a file of detections


def read_bytes(path: str | Path, limit: int) -> bytes:
    """A file's content, or a ValueError if it is over `limit` bytes."""
    file = Path(path)
    if (size := file.stat().st_size) > limit:
        raise ValueError(f"{size / 2**20:,.0f} MB is over the limit of {limit // 2**20:,} MB for such a file.")
    return file.read_bytes()


def explain_reading(error: OSError | ValueError) -> str:
    """Why a file could not be read, in words that follow its name."""
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8 text. Save it as UTF-8."
    return f"{error.strerror}." if isinstance(error, OSError) else str(error)


def read_head(path: str | Path) -> bytes:
    """The start of a file, as ASCII, whichever Unicode encoding it has. Enough to tell its format by."""
    try:
        with Path(path).open("rb") as file:
            return file.read(2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    except OSError:
        return b""


def read_text(path: str | Path, limit: int) -> str:
    """A Unicode text file, with or without a byte-order mark."""
    data = read_bytes(path, limit)
    return data.decode(json.detect_encoding(data))
