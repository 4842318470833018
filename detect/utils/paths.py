"""Paths as strings, as label files and lists write them."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from detect.utils.images import IMAGE_SUFFIXES


def split_suffix(name: str) -> tuple[str, str]:
    """'a.b.JPG' -> ('a.b', '.jpg')."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, "." + suffix.lower()) if dot else (name, "")


def stem_of(path: str) -> str:
    """A file's name without its folders or an image suffix, spelled the same on macOS as elsewhere."""
    name = unicodedata.normalize("NFC", path.replace("\\", "/").rpartition("/")[2])
    stem, suffix = split_suffix(name)
    return stem if suffix in IMAGE_SUFFIXES else name


def common_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many items two sequences share, counting from their starts."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def common_tail(path: str, other: str) -> int:
    """How many parts two paths share, counting from their ends."""
    parts = [unicodedata.normalize("NFC", each).replace("\\", "/").split("/")[::-1] for each in (path, other)]
    return common_start(*parts)


def normal(path: Path) -> Path:
    """An absolute path with no '..'. Symbolic links stay: labels lie beside the link, not beside its target."""
    return Path(os.path.normpath(path.expanduser().absolute()))
