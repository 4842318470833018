"""Renaming, merging and selecting classes as they are read, without touching the files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detect.errors import DetectError, suggest
from detect.structures.table import AnnotationTable
from detect.utils.text import class_key


class ClassChoice:
    """Applies data.rename and then data.classes. Names match as they do across files, whatever their case.

    Args:
        classes: the names to keep, or none to keep all.
        rename: each new name, under the name in the files. Classes that get one name are merged.
    """

    def __init__(self, classes: Sequence[str] = (), rename: Mapping[str, str] | None = None) -> None:
        self.classes, self.rename = classes, rename or {}
        self._written: set[str] = set()  # the names met so far, as the files have them

    def __call__(self, table: AnnotationTable) -> AnnotationTable:
        self._written.update(table.classes)
        classes, listed = (tuple(self._renamed(names)) for names in (table.classes, table.listed_classes))
        table = replace(table, classes=classes, listed_classes=listed)
        if not self.classes:
            return table
        wanted = set(map(class_key, self.classes))
        is_kept = np.array([class_key(name) in wanted for name in table.classes], bool)
        # A class with no name and no box only fills a gap, and is dropped when the tables are joined.
        names = tuple(name if kept else "" for name, kept in zip(table.classes, is_kept, strict=True))
        return replace(table, classes=names).select_rows(is_kept[table.labels])

    def require_known(self) -> None:
        """Once all is read, raise DetectError if a key names a class that was never met."""
        written = sorted(self._written)
        for key, names, known in (("rename", self.rename, written), ("classes", self.classes, self._renamed(written))):
            keys = set(map(class_key, known))
            for name in (name for name in names if class_key(name) not in keys):
                raise DetectError(f"data.{key} names {name!r}, which is not a class here.{suggest(name, known)}")

    def _renamed(self, names: Sequence[str]) -> list[str]:
        new_names = {class_key(old): new for old, new in self.rename.items()}
        return [new_names.get(class_key(name), name) for name in names]
