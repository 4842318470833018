"""A data set from its folder: the splits as tables with one list of classes, and what was wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detect.data.classes import class_counts, extended, merged_classes, with_classes
from detect.data.layout import FORMATS, Layout, find_layout
from detect.data.problems import Findings, Problem, printable
from detect.data.sources import SourceReader
from detect.data.splits import also_in, choose_validation
from detect.data.table import AnnotationTable, concatenate
from detect.data.tree import Tree, normal
from detect.errors import DetectError, suggest
from detect.files import write_atomic, write_json
from detect.images import IMAGE_SUFFIXES

_CLASSES_IN_A_LINE = 20


class _NothingToTrainOn(DetectError):
    """The data has a validation or a test split only."""


@dataclass(frozen=True)
class Dataset:
    root: Path
    formats: tuple[str, ...]  # of "voc", "coco" and "yolo"
    classes: tuple[str, ...]
    train: AnnotationTable
    val: AnnotationTable
    test: AnnotationTable | None
    problems: list[Problem]
    shared_images: int  # validation images that are trained on too
    split_seed: int | None  # set if the validation split was made here

    @property
    def splits(self) -> dict[str, AnnotationTable]:
        return {"train": self.train, "val": self.val} | ({} if self.test is None else {"test": self.test})

    @property
    def held_out(self) -> list[str] | None:
        """The images of a split made here, relative to the root. Given back, they outlast changes to the labels."""
        return None if self.split_seed is None else _relative_paths(self.val, self.root)

    def used(self) -> dict[str, AnnotationTable]:
        """The splits as they are used: train with its repairs, and the others as they are scored."""
        return self.splits | {"train": self.train.for_training()}

    def overview(self) -> list[str]:
        """Plain lines on what was read."""
        names = ", ".join(self.classes[:_CLASSES_IN_A_LINE]) + (", ..." if self.classes[_CLASSES_IN_A_LINE:] else "")
        lines = [
            f"{self.root} ({', '.join(FORMATS[name] for name in self.formats)})",
            f"{len(self.classes):,} {'class' if len(self.classes) == 1 else 'classes'}: {names}",
            *(f"{name}: {len(table):,} images, {len(table.boxes):,} boxes" for name, table in self.used().items()),
        ]
        if self.split_seed is not None:
            lines.append(f"No validation split was found: made a seeded one (seed {self.split_seed}).")
        return [printable(line) for line in lines]

    def summary(self) -> list[str]:
        """The overview, and one line for each kind of problem."""
        return [*self.overview(), *(problem.line() for problem in self.problems)]

    def save(self, run_folder: Path) -> None:
        """Write problems.json, and split/train.txt and split/val.txt if the split was made here."""
        write_json(run_folder / "problems.json", [problem.to_json() for problem in self.problems])
        if self.split_seed is not None:
            for name in ("train", "val"):
                lines = (f"{path}\n" for path in _relative_paths(self.splits[name], self.root))
                write_atomic(run_folder / "split" / f"{name}.txt", "".join(lines))


def load_dataset(
    root: Path,
    train: Sequence[str] = (),
    val: Sequence[str] = (),
    *,
    seed: int = 0,
    format: str = "auto",
    held_out: Sequence[str] | None = None,
) -> Dataset:
    """Read and check a data set. Splits that are not given are found from the layout, or made with `seed`.

    `format` is "voc", "coco" or "yolo", for a folder that holds labels of several kinds.
    `held_out` is an earlier `Dataset.held_out`: a model that trained on the rest is scored on those images alone.
    """
    return _load(_reader(root, format, open_images=True), train, val, seed, held_out)


def load_split(
    root: Path,
    val: Sequence[str] = (),
    *,
    classes: Sequence[str] | None = None,
    open_images: bool = True,
    seed: int = 0,
    train: Sequence[str] = (),
    format: str = "auto",
    held_out: Sequence[str] | None = None,
) -> AnnotationTable:
    """Read the validation data alone: the same images as `load_dataset` gives for the same arguments.

    Labels follow `classes` by name, and the data's other classes come after them. Without `open_images` no image
    is needed, except the headers that turn YOLO's fractions into pixels.
    """
    reader = _reader(root, format, open_images)
    sources = _given(reader.findings.root, val, "data.val")
    layout = Layout(format) if sources or train else _layout(reader)
    if sources := sources or layout.val:
        table = _read_alone(reader, sources)
    else:
        try:
            # A made split keeps copies of a photo together, so the images help if they are there.
            has_images = open_images or bool(reader.tree.files(reader.findings.root, IMAGE_SUFFIXES))
            table = _load(_reader(root, format, has_images), train, (), seed, held_out).val
        except _NothingToTrainOn:
            if not layout.test:
                raise
            table = _read_alone(reader, layout.test)
    return table if classes is None else with_classes(table, extended(classes, table.classes))


def _reader(root: Path, format: str, open_images: bool) -> SourceReader:
    root = normal(Path(root))
    if format != "auto" and format not in FORMATS:
        raise DetectError(f"data.format is {format!r}, not one of auto, {', '.join(FORMATS)}.")
    if root.is_file():
        raise DetectError(f"data.root must be a folder, but {root} is a file. Unpack it, or name the folder it is in.")
    if not root.is_dir():
        raise DetectError(
            f"The data folder {root} does not exist.{_nearest(root)}\nSet data.root to the data set's folder."
        )
    return SourceReader(Tree(), Findings(root), format, open_images)


def _nearest(path: Path) -> str:
    return suggest(path.name, (each.name for each in path.parent.glob("*")))


def _given(root: Path, sources: Sequence[str], key: str) -> list[Path]:
    names = [sources] if isinstance(sources, str) else sources
    paths = [normal(root / Path(str(name).replace("\\", "/")).expanduser()) for name in names]
    for path in paths:
        if not path.exists():
            raise DetectError(f"{key}: {path} does not exist.{_nearest(path)}\nSources are relative to data.root.")
    return paths


def _layout(reader: SourceReader) -> Layout:
    layout = find_layout(reader.tree, reader.findings, reader.format)
    reader.format = layout.format
    return layout


def _read_alone(reader: SourceReader, sources: list[Path]) -> AnnotationTable:
    tables = reader.read(sources)
    reader.findings.stop_on_faults()
    table = _joined(tables, merged_classes(tables, reader.findings))
    _require_boxes(table, "validation", sources, reader.findings)
    return table


def _load(
    reader: SourceReader,
    train_names: Sequence[str],
    val_names: Sequence[str],
    seed: int,
    held_out: Sequence[str] | None,
) -> Dataset:
    findings, root = reader.findings, reader.findings.root
    given_train, given_val = _given(root, train_names, "data.train"), _given(root, val_names, "data.val")
    layout = Layout(reader.format) if given_train else _layout(reader)
    train_sources = given_train or layout.train
    train_tables = reader.read(train_sources)
    if given_train and reader.formats:
        layout = _layout_around(reader, given_train)
    val_sources = given_val or layout.val
    val_tables = reader.read(val_sources)
    findings.stop_on_faults()
    test_tables = _read_test(reader, [path for path in layout.test if path not in val_sources])
    if not given_train and not given_val:
        findings.count("outside_splits", reader.labels_left_out(train_tables + val_tables + test_tables))

    classes = merged_classes(train_tables + val_tables, findings)
    train = _joined(train_tables, classes)
    if train_tables:
        _require_boxes(train, "training", train_sources, findings)
    val, test = None, None
    if test_tables:
        test = _joined(test_tables, extended(classes, merged_classes(test_tables, Findings(root))))
        if layout.train_is_rest and not given_train:
            train = train.select(~_listed_in(train, test))
        leaked = also_in(train, test) if reader.open_images else _listed_in(train, test)
        findings.count("test_image_in_train", (train.paths[index] for index in np.flatnonzero(leaked)))
        train = train.select(~leaked)
    if val_tables:
        val = _joined(val_tables, classes)
        _require_boxes(val, "validation", val_sources, findings)
        overlap = _listed_in(train, val)
        if given_train and not given_val and overlap.any():
            val = None  # Such as data.train=trainval.txt: the layout's val split is being trained on.
        elif not given_train and (not overlap.all() if given_val else layout.train_is_rest):
            train = train.select(~overlap)
    if not len(train):
        raise _NothingToTrainOn(f"{root} has no images outside its val and test splits. Name some with data.train.")
    if not len(train.for_training().boxes):
        raise DetectError(f"No training box in {root} is inside its image and 2 pixels a side. Are they in pixels?")
    made = val is None
    if val is None:
        train, val = _split(train, seed, root, set(held_out or ()))

    shared = np.flatnonzero(also_in(val, train)) if reader.open_images else np.zeros(0, int)
    findings.count("shared_image", (val.paths[index] for index in shared))
    in_train, in_val = class_counts(train) > 0, class_counts(val) > 0
    findings.count("class_not_in_train", (classes[index] for index in np.flatnonzero(in_val & ~in_train)))
    findings.count("class_not_in_val", (classes[index] for index in np.flatnonzero(in_train & ~in_val)))
    formats = tuple(dict.fromkeys(reader.formats))
    return Dataset(root, formats, classes, train, val, test, findings.problems(), len(shared), seed if made else None)


def _split(
    table: AnnotationTable, seed: int, root: Path, held_out: set[str]
) -> tuple[AnnotationTable, AnnotationTable]:
    if held_out:
        chosen = np.array([path in held_out for path in _relative_paths(table, root)])
        if len(held_out) / 2 < chosen.sum() < len(table):  # If most are absent, this is another data set.
            return table.select(~chosen), table.select(chosen)
    for copies_together in (True, False):  # If nearly all are copies of one image, they must be parted, and counted.
        chosen = choose_validation(table, seed, copies_together)
        if np.diff(table.offsets)[chosen].any():
            return table.select(~chosen), table.select(chosen)
    raise DetectError(
        f"{root} has too few labelled images to set some aside for validation: no class is in two of them.\n"
        "Label more, or name validation data with data.val."
    )


def _relative_paths(table: AnnotationTable, root: Path) -> list[str]:
    return list(map(Findings(root).relative, table.paths.tolist()))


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
    tables = reader.read(sources)
    if findings.faults:
        findings.count("unreadable_test", findings.faults)
        findings.faults.clear()
    return [table for table in tables if len(table)]


def _joined(tables: list[AnnotationTable], classes: Sequence[str]) -> AnnotationTable:
    parts = [with_classes(table, classes) for table in tables]
    return concatenate(parts) if parts else AnnotationTable.from_boxes(classes, [], [], [])


def _listed_in(table: AnnotationTable, other: AnnotationTable) -> np.ndarray:
    """[len(table)] whether `other` has the same path."""
    paths = set(other.paths.tolist())
    return np.array([path in paths for path in table.paths.tolist()], bool)


def _require_boxes(table: AnnotationTable, role: str, sources: list[Path], findings: Findings) -> None:
    if not len(table.boxes):
        cause = f"No {role} image has any label ({', '.join(map(str, sources))})."
        raise DetectError("\n".join([cause, *(problem.line() for problem in findings.problems())]))
