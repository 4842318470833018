"""Splits: which one a name means, which images two have in common, and making one for validation."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from detect.data.table import AnnotationTable
from detect.data.tree import stem_of

VAL_SHARE = 0.2
MAX_VAL_IMAGES = 5000
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


@lru_cache(4096)
def split_word(name: str) -> str | None:
    """'instances_val2017' -> 'val'. None if the name has no word for a split."""
    found = {_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _WORDS}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 else None


def split_named_by(path: Path) -> str | None:
    """The split that the last telling part of a relative path names."""
    return next(filter(None, map(split_word, reversed(path.parts))), None)


def same_images(paths: Sequence[str], boundary: int | None = None) -> list[list[int]]:
    """Groups of indices whose files hold the same bytes; given `boundary`, only groups on both sides of it.

    Files are compared by size, then by a block from the middle, so that few are read whole.
    """
    groups = [list(range(len(paths)))]
    measures: tuple[Callable[[Path], Hashable], ...] = (lambda path: path.stat().st_size, _middle, _digest)
    for measure in measures:
        parts = defaultdict(list)
        for number, group in enumerate(groups):
            for index in group:
                parts[number, measure(Path(paths[index]))].append(index)
        groups = [
            part for part in parts.values() if len(part) > 1 and (boundary is None or part[0] < boundary <= part[-1])
        ]
    return groups


def also_in(table: AnnotationTable, other: AnnotationTable) -> np.ndarray:
    """[len(table)] whether `other` holds the same image, under any name."""
    found = np.zeros(len(table) + len(other), bool)
    for group in same_images(table.paths.tolist() + other.paths.tolist(), len(table)):
        found[group] = True
    return found[: len(table)]


def choose_validation(table: AnnotationTable, seed: int, copies_together: bool) -> np.ndarray:
    """[N] a mask of about a fifth of the images, with each class on both sides where it can be.

    It depends on the seed and the data only, not on the folder or the format.
    """
    paths = table.paths.tolist()
    keys = [stem_of(path) for path in paths]
    repeats = Counter(keys)
    keys = [f"{key}/{table.name(i)}" if repeats[key] > 1 else key for i, key in enumerate(keys)]
    if copies_together:
        keys = [key.partition(".rf.")[0] for key in keys]  # Roboflow names its augmented copies STEM.rf.HASH.
        for group in same_images(paths) if all(Path(path).is_file() for path in paths) else ():
            for index in group:
                keys[index] = keys[group[0]]
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    # Ordering by a hash, unlike shuffling, leaves most images on their side when more are labelled.
    order = sorted(members, key=lambda key: hashlib.sha256(f"{seed}/{key}".encode(errors="replace")).digest())
    units = [members[key] for key in order]

    usable = table.for_training()
    scored = np.where(usable.crowd | usable.difficult, -1, usable.labels)
    held = [{label for index in unit for label in scored[usable.rows(index)].tolist()} - {-1} for unit in units]
    holders = defaultdict(list)
    for number, labels in enumerate(held):
        for label in labels:
            holders[label].append(number)
    left = {label: len(numbers) for label, numbers in holders.items()}
    chosen = np.zeros(len(table), bool)

    def take(number: int) -> bool:
        unit = units[number]
        if chosen[unit[0]] or 2 * len(unit) > len(table) or any(left[label] == 1 for label in held[number]):
            return False
        chosen[unit] = True
        for label in held[number]:
            left[label] -= 1
        return True

    for label in sorted(holders, key=lambda label: (len(holders[label]), table.classes[label])):
        if left[label] == len(holders[label]):
            any(take(number) for number in holders[label])
    missing = min(max(round(VAL_SHARE * len(table)), 1), MAX_VAL_IMAGES) - int(chosen.sum())
    for number, unit in enumerate(units):
        if missing > 0 and take(number):
            missing -= len(unit)
    return chosen


def _middle(path: Path) -> int:
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return hash(file.read(4096))


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
