"""One list of classes for a whole data set, matched by name across files and formats."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect.data.problems import Findings
from detect.errors import DetectError
from detect.structures.table import AnnotationTable
from detect.utils.limits import MAX_CLASSES
from detect.utils.text import class_key, tidy_name


def is_placeholder(name: str) -> bool:
    """Whether a name only fills a gap in a list of classes, as labelme's _background_ does. Unused, it is no class."""
    return class_key(name) in ("", "_background_", "__background__", "__ignore__")


def merged_classes(tables: Sequence[AnnotationTable], findings: Findings) -> tuple[str, ...]:
    """Every class once, under its commonest spelling, sorted by name."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for table in tables:
        for name, boxes in zip(table.classes, table.class_counts().tolist(), strict=True):
            if boxes or not is_placeholder(name):
                spellings[class_key(name)][tidy_name(name)] += boxes
    if "" in spellings:
        raise DetectError(f"Some boxes in {findings.root} have a class with an empty name.")
    if len(spellings) > MAX_CLASSES:
        raise DetectError(f"{findings.root} has {len(spellings):,} classes, over the limit of {MAX_CLASSES:,}.")
    classes = []
    for counts in spellings.values():
        best, *others = sorted(counts, key=lambda name: (-counts[name], name))
        findings.count("class_spelling", (f"{name!r} -> {best!r}" for name in others))
        classes.append(best)
    return tuple(sorted(classes))


def extended(classes: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """`classes`, then those of `others` that are not among them."""
    known = set(map(class_key, classes))
    return (*classes, *(name for name in others if class_key(name) not in known))


def with_classes(table: AnnotationTable, classes: Sequence[str]) -> AnnotationTable:
    """The table with its labels renumbered to follow `classes`, which must include those of its boxes."""
    places = {class_key(name): index for index, name in enumerate(classes)}
    moves = np.array([places.get(class_key(name), -1) for name in table.classes], np.int64)
    ids: list[int | str | None] = [None] * len(classes) if table.category_ids else []
    if ids:
        for old in np.argsort(table.class_counts(), kind="stable"):  # Of merged categories, the commonest gives its id.
            if moves[old] >= 0:
                ids[moves[old]] = table.category_ids[old]
    return replace(table, classes=tuple(classes), labels=moves[table.labels], category_ids=tuple(ids))
