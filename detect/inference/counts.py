"""A table of how many objects of each class are in each image or frame."""

from collections import Counter
from pathlib import Path

from detect.utils.spreadsheets import write_csv


class CountTable:
    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self._rows: list[tuple[Path, int | None, Counter[str]]] = []

    def add(self, file: Path, frame: int | None, names: list[str]) -> None:
        self._rows.append((file, frame, Counter(names)))

    def write(self, path: Path) -> None:
        # A class that is itself called "file" or "frame" must not hide that column.
        columns = [f"{name} (class)" if name in ("file", "frame") else name for name in self.classes]
        rows = ([str(file), frame, *(counts[name] for name in self.classes)] for file, frame, counts in self._rows)
        write_csv(path, ["file", "frame", *columns], rows)
