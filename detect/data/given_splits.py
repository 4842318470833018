"""Reading the splits that a data set comes with, as the user names them or as its layout shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detect.data.class_choice import ClassChoice
from detect.data.classes import extended, merged_classes, with_classes
from detect.data.layout import FORMATS, Layout, find_layout
from detect.data.problems import Findings
from detect.data.sources import SourceReader
from detect.data.tree import Tree
from detect.errors import DetectError, suggest
from detect.structures.table import AnnotationTable, concatenate
from detect.utils.paths import normal
from detect.utils.text import first_few


@dataclass
class Splits:
    """Tables with one list of classes, after which `test` may have more. A split that is not there is None."""

    train: AnnotationTable  # empty, if the data has a validation or a test split only
    val: AnnotationTable | None
    test: AnnotationTable | None


def open_reader(
    root: Path,
    *,
    format: str = "auto",
    open_images: bool = True,
    missing_labels: str = "auto",
    skip_unreadable: bool = False,
    select: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
) -> SourceReader:
    """A reader for the data set in the folder `root`. The options are the `data` keys; `select` is data.classes."""
    root = normal(Path(root))
    if format != "auto" and format not in FORMATS:
        raise DetectError(f"data.format is {format!r}, not one of auto, {', '.join(FORMATS)}.")
    if root.is_file():
        raise DetectError(f"data.root must be a folder, but {root} is a file. Unpack it, or name the folder it is in.")
    if not root.is_dir():
        raise DetectError(
            f"The data folder {root} does not exist.{_nearest(root)}\nSet data.root to the data set's folder."
        )
    findings = Findings(root, skip_unreadable)
    return SourceReader(Tree(), findings, format, open_images, missing_labels, ClassChoice(select, rename))


def read_splits(reader: SourceReader, train_names: Sequence[str], val_names: Sequence[str]) -> Splits:
    """Read the named sources, and find the splits that are not named from the layout."""
    findings = reader.findings
    named_train = _named_sources(findings.root, train_names, "data.train")
    named_val = _named_sources(findings.root, val_names, "data.val")

    layout = Layout(reader.format) if named_train else _layout(reader)
    train_sources = named_train or layout.train
    train_tables = reader.read(train_sources)
    if named_train and reader.formats:
        layout = _layout_around(reader, named_train)
    val_sources = named_val or layout.val
    val_tables = reader.read(val_sources)
    findings.stop_on_faults()
    test_tables = _read_test(reader, [path for path in layout.test if path not in val_sources])

    classes = merged_classes(train_tables + val_tables, findings)
    if not classes:
        reader.class_choice.require_known()
    splits = Splits(_joined(train_tables, classes), None, None)
    if train_tables:
        _require_boxes(splits.train, "training", train_sources, findings)
    if test_tables:
        splits.test = _joined(test_tables, extended(classes, merged_classes(test_tables, Findings(findings.root))))
        if layout.train_is_rest and not named_train:
            splits.train = splits.train.select(~listed_in(splits.train, splits.test))
    if val_tables:
        splits.val = _joined(val_tables, classes)
        _require_boxes(splits.val, "validation", val_sources, findings)
        _resolve_overlap(splits, bool(named_train), bool(named_val), layout.train_is_rest)
    return splits


def splits_from_items(train: AnnotationTable, val: AnnotationTable | None, findings: Findings) -> Splits:
    """Splits of which one or both were passed from Python, under one list of classes."""
    findings.stop_on_faults()
    tables = [train] if val is None else [train, val]
    classes = merged_classes(tables, findings)
    for table, role in zip(tables, ("training", "validation"), strict=False):
        _require_boxes(table, role, [findings.root], findings)
    return Splits(with_classes(train, classes), None if val is None else with_classes(val, classes), None)


def read_validation(
    reader: SourceReader, train_names: Sequence[str], val_names: Sequence[str]
) -> AnnotationTable | None:
    """The validation split, or None if telling whether there is one takes the training split too."""
    sources = _named_sources(reader.findings.root, val_names, "data.val")
    if not sources and not train_names:
        sources = _layout(reader).val
    if not sources:
        return None
    tables = reader.read(sources)
    reader.findings.stop_on_faults()
    table = _joined(tables, merged_classes(tables, reader.findings))
    _require_boxes(table, "validation", sources, reader.findings)
    return table


def listed_in(table: AnnotationTable, other: AnnotationTable) -> np.ndarray:
    """[len(table)] whether `other` has the same path."""
    paths = set(other.paths.tolist())
    return np.array([path in paths for path in table.paths.tolist()], bool)


def _resolve_overlap(splits: Splits, train_is_named: bool, val_is_named: bool, train_is_rest: bool) -> None:
    """Where train and val list the same files, the split that the user named keeps them."""
    assert splits.val is not None
    overlap = listed_in(splits.train, splits.val)
    if train_is_named:
        if overlap.any() and not val_is_named:
            splits.val = None  # Such as data.train=trainval.txt: the layout's val split is being trained on.
    elif (val_is_named and not overlap.all()) or (not val_is_named and train_is_rest):
        splits.train = splits.train.select(~overlap)


def _nearest(path: Path) -> str:
    return suggest(path.name, (each.name for each in path.parent.glob("*")))


def _named_sources(root: Path, sources: Sequence[str], key: str) -> list[Path]:
    names = [sources] if isinstance(sources, str) else sources
    paths = [normal(root / Path(str(name).replace("\\", "/")).expanduser()) for name in names]
    for path in paths:
        if not path.exists() and not (path.parent.suffix.lower() == ".xml" and path.parent.is_file()):  # a CVAT subset
            raise DetectError(f"{key}: {path} does not exist.{_nearest(path)}\nSources are relative to data.root.")
    return paths


def _layout(reader: SourceReader) -> Layout:
    layout = find_layout(reader.tree, reader.findings, reader.format)
    reader.format = layout.format
    return layout


def _layout_around(reader: SourceReader, train: list[Path]) -> Layout:
    """The layout's other splits, when only data.train is given. That key has settled any doubt about the rest."""
    try:
        layout = find_layout(reader.tree, Findings(reader.findings.root), reader.formats[0])
    except DetectError:
        return Layout(reader.format)
    reader.format = layout.format
    layout.test = [path for path in layout.test if not any(source.is_relative_to(path) for source in train)]
    return layout


def _read_test(reader: SourceReader, sources: list[Path]) -> list[AnnotationTable]:
    """Training does not need the test split, and it often has no labels, so its faults stop nothing."""
    findings = reader.findings
    try:
        tables = reader.read(sources)
    except DetectError as error:
        findings.fault(str(error))
        tables = []
    findings.count("unreadable_test", findings.take_faults())
    return [table for table in tables if len(table)]


def _joined(tables: list[AnnotationTable], classes: Sequence[str]) -> AnnotationTable:
    parts = [with_classes(table, classes) for table in tables]
    return concatenate(parts) if parts else AnnotationTable.from_boxes(classes, [], [], [])


def _require_boxes(table: AnnotationTable, role: str, sources: list[Path], findings: Findings) -> None:
    if not len(table.boxes):
        cause = f"No {role} image has any label ({first_few([str(source) for source in sources])})."
        raise DetectError("\n".join([cause, *(problem.line() for problem in findings.problems())]))
