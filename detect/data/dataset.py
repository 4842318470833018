"""A data set from its folder: the splits as tables with one list of classes, and what was wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from detect.data.accounting import account_for_files
from detect.data.class_choice import ClassChoice
from detect.data.classes import extended, with_classes
from detect.data.fingerprints import ImageSurvey
from detect.data.given_splits import open_reader, read_splits, read_validation, splits_from_items
from detect.data.holdout import VAL_SHARE
from detect.data.in_memory import ItemImages, read_items
from detect.data.layout import FORMATS
from detect.data.pixel_range import settle_pixel_range
from detect.data.problems import Findings, Problem
from detect.data.sources import SourceReader
from detect.data.split_checks import (
    count_flat_images,
    count_leaks,
    drop_undecodable,
    keys_of,
    make_split,
    relative_paths,
    require_training_boxes,
    restore_split,
    take_out_test_images,
)
from detect.data.split_record import SplitRecord
from detect.structures.table import AnnotationTable
from detect.utils.files import write_atomic, write_json
from detect.utils.images import IMAGE_SUFFIXES
from detect.utils.overwriting import PROBLEM_LIST, PROBLEMS, SPLIT, OutputKind, guard_output, holds_check
from detect.utils.paths import normal, split_suffix
from detect.utils.pixels import PixelRange
from detect.utils.text import counted, first_few, printable, tally_suffixes

_CLASSES_IN_A_LINE = 20


@dataclass(frozen=True)
class Dataset:
    root: Path
    formats: tuple[str, ...]  # keys of FORMATS
    train: AnnotationTable
    val: AnnotationTable
    test: AnnotationTable | None
    problems: list[Problem]
    used_files: set[str]  # every image, label file and list that was read
    other_files: list[str]  # those under the root that are neither images nor labels
    shared_images: int  # validation images that are trained on too, or look like one that is
    split_seed: int | None  # set if the validation split was made here
    record: SplitRecord
    pixel_range: PixelRange
    kept_classes: tuple[str, ...] = ()  # those that an earlier model has labelled, in the training images alone

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def splits(self) -> dict[str, AnnotationTable]:
        return {"train": self.train, "val": self.val} | ({} if self.test is None else {"test": self.test})

    @cached_property
    def trainable(self) -> AnnotationTable:
        """The training split with its repairs."""
        return self.train.for_training()

    def used(self) -> dict[str, AnnotationTable]:
        """The splits as they are used: train with its repairs, and the others as they are scored."""
        return self.splits | {"train": self.trainable}

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """The same data, with the labels of train and val renumbered to follow `classes`."""
        return replace(self, train=with_classes(self.train, classes), val=with_classes(self.val, classes))

    def overview(self) -> list[str]:
        """Plain lines on what was read."""
        names = first_few(self.classes, _CLASSES_IN_A_LINE)
        lines = [
            f"{self.root} ({', '.join(FORMATS[name] for name in self.formats) or 'passed from Python'})",
            f"{len(self.classes):,} {'class' if len(self.classes) == 1 else 'classes'}: {names}",
            *(f"{name}: {len(table):,} images, {len(table.boxes):,} boxes" for name, table in self.used().items()),
        ]
        if self.other_files:
            kinds = tally_suffixes(split_suffix(path.rpartition("/")[2])[1] for path in self.other_files)
            lines.append(f"{counted(len(self.other_files), 'other file')}, with no image or boxes: {kinds}")
        if self.split_seed is not None:
            lines.append(f"No validation split was found: made a seeded one (seed {self.split_seed}).")
        if not isinstance(self.pixel_range, str):
            black, white = self.pixel_range
            lines.append(f"In images deeper than 8 bits, {black:g} is black and {white:g} is white (data.pixel_range).")
        return [printable(line) for line in lines]

    def summary(self) -> list[str]:
        """The overview, and one line for each kind of problem."""
        return [*self.overview(), *(problem.line() for problem in self.problems)]

    def save(self, folder: Path) -> None:
        """Write problems.json, and split/train.txt and split/val.txt if the split was made here."""
        write_json(folder / PROBLEMS, [problem.to_json() for problem in self.problems])
        for name in ("train", "val") if self.split_seed is not None else ():
            lines = (f"{path}\n" for path in relative_paths(self.splits[name], self.root))
            write_atomic(folder / SPLIT / f"{name}.txt", "".join(lines))

    def guard_folder(self, folder: Path) -> None:
        """Raise DetectError if `save` would replace anything but its own earlier files, or one that was read."""
        guard_output(folder / PROBLEMS, PROBLEM_LIST)
        for name in ("train", "val") if self.split_seed is not None else ():
            path = folder / SPLIT / f"{name}.txt"
            was_read = str(normal(path)) in self.used_files
            if was_read or not holds_check(folder):
                guard_output(path, OutputKind("made split", None), [path] if was_read else [])


def load_dataset(
    root: Path | None,
    train: Sequence[str] = (),
    val: Sequence[str] = (),
    *,
    seed: int = 0,
    val_share: float = VAL_SHARE,
    pixel_range: PixelRange | Literal["auto"] = "auto",
    record: SplitRecord | None = None,
    train_data: Any = None,
    val_data: Any = None,
    **options: Any,
) -> Dataset:
    """Read and check a data set. Other splits than those given are found, or made by `seed` and `val_share`.

    `record` is an earlier `Dataset.record`, whose validation images stay out of training wherever they now are.
    `train_data` and `val_data` are sequences of (image, boxes, class names), used in place of the folder's splits.
    With `train_data`, `root` is None. `options` are those of `open_reader`, such as `format`.
    """
    images, choice = ItemImages(), ClassChoice(options.get("select", ()), options.get("rename"))
    formats: tuple[str, ...] = ()
    used_files: set[str] = set()
    other_files: list[str] = []
    if root is None:
        findings = Findings(Path("train_data"), options.get("skip_unreadable", False))
        splits = splits_from_items(choice(read_items("train_data", train_data, images, findings)), None, findings)
    else:
        reader = open_reader(root, **options)
        findings, choice, splits = reader.findings, reader.class_choice, read_splits(reader, train, val)
        formats, used_files, other_files = tuple(dict.fromkeys(reader.formats)), reader.used, account_for_files(reader)
    if val_data is not None:
        splits = splits_from_items(splits.train, choice(read_items("val_data", val_data, images, findings)), findings)
    choice.require_known()
    survey = ImageSurvey(findings)
    drop_undecodable(splits, survey)
    take_out_test_images(splits, survey)
    require_training_boxes(splits.train, findings.root)

    made = splits.val is None if record is None else record.held_out is not None
    if record is not None:
        restore_split(splits, record, survey)
    if splits.val is None:
        splits.train, splits.val = make_split(splits.train, seed, survey, val_share)

    look_alikes, shared_images = count_leaks(splits, survey)
    in_train, in_val = splits.train.class_counts() > 0, splits.val.class_counts() > 0
    classes = np.array(splits.train.classes, object)
    findings.count("class_not_in_train", classes[in_val & ~in_train])
    findings.count("class_not_in_val", classes[in_train & ~in_val])

    if pixel_range == "auto":
        pixel_range = settle_pixel_range(splits.train.for_training(), list(survey.deep_images(splits.train)))
    for table in (splits.train, splits.val):
        count_flat_images(table, pixel_range, survey)
    return Dataset(
        root=findings.root,
        formats=formats,
        train=splits.train,
        val=splits.val,
        test=splits.test,
        problems=findings.problems(),
        used_files=used_files,
        other_files=other_files,
        shared_images=shared_images,
        split_seed=seed if made else None,
        record=SplitRecord(
            held_out=relative_paths(splits.val, findings.root) if made else None,
            train=keys_of(splits.train, survey),
            val=keys_of(splits.val, survey),
            look_alikes=look_alikes,
        ),
        pixel_range=pixel_range,
    )


def load_split(
    root: Path,
    val: Sequence[str] = (),
    *,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    val_share: float = VAL_SHARE,
    train: Sequence[str] = (),
    **options: Any,
) -> AnnotationTable:
    """Read the validation data alone: the same images as `load_dataset` gives for the same arguments.

    Labels follow `classes` by name, and the data's other classes come after them. With `open_images=False` no image
    is needed, except the headers that turn YOLO's fractions into pixels.
    """
    reader = open_reader(root, **options)
    table = read_validation(reader, train, val)
    if table is None:
        splits = read_splits(reader, train, ())
        table = splits.val if splits.val is not None else splits.test if not len(splits.train) else None
    if table is None:
        # A made split keeps look-alikes together, so the images help if they are there.
        if _has_images(reader):
            options["open_images"] = True
            table = load_dataset(root, train, seed=seed, val_share=val_share, **options).val
        else:
            table = make_split(splits.train, seed, None, val_share)[1]
    return table if classes is None else with_classes(table, extended(classes, table.classes))


def _has_images(reader: SourceReader) -> bool:
    return bool(reader.tree.files(reader.findings.root, IMAGE_SUFFIXES))
