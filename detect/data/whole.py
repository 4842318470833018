"""Reading every split that a data set has, and making none."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detect.data.accounting import account_for_files
from detect.data.classes import extended, with_classes
from detect.data.given_splits import open_reader, read_splits
from detect.errors import DetectError
from detect.structures.table import AnnotationTable


def read_whole(
    root: Path, train: Sequence[str], val: Sequence[str], checks_names: bool = True, **options: Any
) -> tuple[dict[str | None, AnnotationTable], list[str]]:
    """Each split under one list of classes, and a line on each kind of problem. Without splits, all is under None.

    The arguments are those of `load_dataset`. With `checks_names`, a class that the options name must be there.
    """
    reader = open_reader(root, **options)
    read = read_splits(reader, train, val)
    if checks_names:
        reader.class_choice.require_known()
    account_for_files(reader)
    named = {"train": read.train, "val": read.val, "test": read.test}
    tables = {name: table for name, table in named.items() if table is not None and len(table)}
    if not tables:
        raise DetectError(f"There are no labelled images in {root}. `detect check` says what was read.")
    last = list(tables.values())[-1]  # The test split may have more classes than the others.
    # A model that was trained on a YOLO data set knows its classes by their numbers.
    classes = extended([name for name in dict.fromkeys(last.listed_classes) if name in last.classes], last.classes)
    splits = {
        None if list(tables) == ["train"] else name: with_classes(table, classes) for name, table in tables.items()
    }
    return splits, [problem.line() for problem in reader.findings.problems()]
