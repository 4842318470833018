"""A data set from its folder: the splits as tables with one list of classes, and what was wrong with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from detect.data.accounting import account_for_files
from detect.data.classes import class_counts, extended, with_classes
from detect.data.fingerprints import ImageSurvey
from detect.data.given_splits import Splits, listed_in, open_reader, read_splits, read_validation
from detect.data.holdout import choose_validation
from detect.data.layout import FORMATS
from detect.data.look_alikes import look_alike_groups, with_look_alike
from detect.data.pixel_range import settle_pixel_range
from detect.data.problems import Findings, Problem
from detect.data.sources import SourceReader
from detect.data.split_record import SplitRecord, image_keys
from detect.data.table import AnnotationTable, concatenate
from detect.data.tree import normal, split_suffix
from detect.errors import DetectError
from detect.files import write_atomic, write_json
from detect.images import IMAGE_SUFFIXES
from detect.overwriting import PROBLEM_LIST, PROBLEMS, SPLIT, OutputKind, guard_output, holds_check
from detect.pixels import PixelRange
from detect.text import counted, first_few, printable

_CLASSES_IN_A_LINE = 20


@dataclass(frozen=True)
class Dataset:
    root: Path
    formats: tuple[str, ...]  # of "voc", "coco" and "yolo"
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

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def splits(self) -> dict[str, AnnotationTable]:
        return {"train": self.train, "val": self.val} | ({} if self.test is None else {"test": self.test})

    def used(self) -> dict[str, AnnotationTable]:
        """The splits as they are used: train with its repairs, and the others as they are scored."""
        return self.splits | {"train": self.train.for_training()}

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """The same data, with the labels of train and val renumbered to follow `classes`."""
        return replace(self, train=with_classes(self.train, classes), val=with_classes(self.val, classes))

    def overview(self) -> list[str]:
        """Plain lines on what was read."""
        names = first_few(self.classes, _CLASSES_IN_A_LINE)
        lines = [
            f"{self.root} ({', '.join(FORMATS[name] for name in self.formats)})",
            f"{len(self.classes):,} {'class' if len(self.classes) == 1 else 'classes'}: {names}",
            *(f"{name}: {len(table):,} images, {len(table.boxes):,} boxes" for name, table in self.used().items()),
        ]
        if self.other_files:
            suffixes = Counter(split_suffix(path.rpartition("/")[2])[1] or "others" for path in self.other_files)
            kinds = first_few([f"{count:,} {suffix}" for suffix, count in suffixes.most_common()], 6)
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
    root: Path,
    train: Sequence[str] = (),
    val: Sequence[str] = (),
    *,
    seed: int = 0,
    pixel_range: PixelRange | Literal["auto"] = "auto",
    record: SplitRecord | None = None,
    **options: Any,
) -> Dataset:
    """Read and check a data set. Splits that are not given are found from the layout, or made with `seed`.

    `record` is an earlier `Dataset.record`, whose validation images stay out of training wherever they now are.
    `options` are those of `open_reader`, such as `format`.
    """
    reader = open_reader(root, **options)
    findings, survey = reader.findings, ImageSurvey(reader.findings)
    splits = read_splits(reader, train, val)
    other_files = account_for_files(reader)
    _drop_undecodable(splits, survey)
    _take_out_test_images(splits, survey)
    _require_training_boxes(splits.train, findings.root)

    made = splits.val is None if record is None else record.held_out is not None
    if record is not None:
        _restore_split(splits, record, survey)
    if splits.val is None:
        splits.train, splits.val = make_split(splits.train, seed, survey)

    look_alikes, shared_images = _count_leaks(splits, survey)
    in_train, in_val = class_counts(splits.train) > 0, class_counts(splits.val) > 0
    classes = np.array(splits.train.classes, object)
    findings.count("class_not_in_train", classes[in_val & ~in_train])
    findings.count("class_not_in_val", classes[in_train & ~in_val])

    if pixel_range == "auto":
        pixel_range = settle_pixel_range(splits.train.for_training(), list(survey.deep_images(splits.train)))
    for table in (splits.train, splits.val):
        count_flat_images(table, pixel_range, survey)
    return Dataset(
        root=findings.root,
        formats=tuple(dict.fromkeys(reader.formats)),
        train=splits.train,
        val=splits.val,
        test=splits.test,
        problems=findings.problems(),
        used_files=reader.used,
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
            table = load_dataset(root, train, seed=seed, **options).val
        else:
            table = make_split(splits.train, seed, None)[1]
    return table if classes is None else with_classes(table, extended(classes, table.classes))


def make_split(
    table: AnnotationTable, seed: int, survey: ImageSurvey | None
) -> tuple[AnnotationTable, AnnotationTable]:
    """Part a table into train and val. Without a `survey` of its images, only their names show which are copies."""
    chosen = choose_validation(table, seed, look_alike_groups(table, survey.fingerprints(table) if survey else None))
    if chosen is None:
        raise DetectError(
            "The data has too few labelled images to set some aside for validation: no class is in two of them.\n"
            "Label more, or name validation data with data.val."
        )
    return table.select(~chosen), table.select(chosen)


def decodable(table: AnnotationTable, survey: ImageSurvey) -> AnnotationTable:
    """The table without the images that cannot be decoded, each of which is a fault unless the user allows it."""
    errors = survey.errors(table)
    for index, error in errors.items():
        survey.findings.unreadable(table.paths[index], str(error))
    return _without(table, errors)


def count_flat_images(table: AnnotationTable, pixel_range: PixelRange, survey: ImageSurvey) -> None:
    """Count the deep images whose values all fall at or past one end of `pixel_range`."""
    if not isinstance(pixel_range, str):
        black, white = pixel_range
        darkest_grey = black + (white - black) / 255
        deep = survey.deep_images(table).items()
        flat = (index for index, (least, most) in deep if least < most and (most <= darkest_grey or least >= white))
        survey.findings.count("outside_pixel_range", (table.paths[index] for index in flat))


def keys_of(table: AnnotationTable, survey: ImageSurvey) -> np.ndarray:
    return image_keys(table, survey.fingerprints(table))


def relative_paths(table: AnnotationTable, root: Path) -> list[str]:
    return list(map(Findings(root).relative, table.paths.tolist()))


def _has_images(reader: SourceReader) -> bool:
    return bool(reader.tree.files(reader.findings.root, IMAGE_SUFFIXES))


def _without(table: AnnotationTable, indices: Any) -> AnnotationTable:
    return table.select(np.delete(np.arange(len(table)), list(indices))) if indices else table


def _drop_undecodable(splits: Splits, survey: ImageSurvey) -> None:
    """A few damaged training images are left out and counted. A damaged validation image would change the score."""
    errors = survey.errors(splits.train)
    if len(errors) > most_lost_images(len(splits.train)):
        splits.train = decodable(splits.train, survey)
    else:
        survey.findings.count("unreadable_image", (splits.train.paths[index] for index in errors))
        splits.train = _without(splits.train, errors)
    if splits.val is not None:
        splits.val = decodable(splits.val, survey)
    survey.findings.stop_on_faults()
    if splits.test is not None:
        errors = survey.errors(splits.test)
        survey.findings.count("unreadable_image", (splits.test.paths[index] for index in errors))
        splits.test = _without(splits.test, errors)


def most_lost_images(images: int) -> int:
    """How many of its training images a run may lose and still be the run that was asked for."""
    return max(1, images // 4)


def _take_out_test_images(splits: Splits, survey: ImageSurvey) -> None:
    if splits.test is not None:
        leaked = np.isin(survey.fingerprints(splits.train).digests, survey.fingerprints(splits.test).digests)
        survey.findings.count("test_image_in_train", (splits.train.paths[index] for index in np.flatnonzero(leaked)))
        splits.train = splits.train.select(~leaked)


def _require_training_boxes(train: AnnotationTable, root: Path) -> None:
    if not len(train):
        raise DetectError(f"{root} has no images outside its val and test splits. Name some with data.train.")
    if not len(train.for_training().boxes):
        raise DetectError(f"No training box in {root} is inside its image and 2 pixels a side. Are they in pixels?")


def _restore_split(splits: Splits, record: SplitRecord, survey: ImageSurvey) -> None:
    """Make the validation split that of `record` again, unless the data's own still holds no training image."""
    root = survey.findings.root
    pool = splits.train if splits.val is None else concatenate([splits.train, splits.val])
    trained, held_out = record.find_split(relative_paths(pool, root), keys_of(pool, survey))
    in_val = np.zeros(len(pool), bool) if splits.val is None else listed_in(pool, splits.val)
    if record.held_out is None and splits.val is not None and not (trained & in_val).any():
        return
    if held_out is None or held_out.all():
        raise DetectError(
            f"Most of the images that this run holds out for validation are not in {root}, and any others would be "
            "ones that it has trained on.\nPut them back, or start a new run from its weights with model.init."
        )
    splits.train, splits.val = pool.select(~held_out & (trained | ~in_val)), pool.select(held_out)


def _count_leaks(splits: Splits, survey: ImageSurvey) -> tuple[np.ndarray, int]:
    """Count the validation images that are, or look like, training images.

    Returns the keys of all such images, the test split's too, and how many of them are in val.
    """
    assert splits.val is not None
    train, findings = splits.train, survey.findings
    keys, leaks = [], 0
    for table in (splits.val, splits.test) if splits.test is not None else (splits.val,):
        same = np.isin(survey.fingerprints(table).digests, survey.fingerprints(train).digests)
        both = concatenate([with_classes(train, table.classes), table.select(~same)])
        alike = np.zeros(len(table), bool)
        alike[~same] = with_look_alike(both, survey.fingerprints(both), np.arange(len(both)) < len(train))[len(train) :]
        keys.append(keys_of(table, survey)[same | alike])
        if table is splits.val:
            findings.count("shared_image", (table.paths[index] for index in np.flatnonzero(same)))
            findings.count("look_alike", (table.paths[index] for index in np.flatnonzero(alike)))
            leaks = int((same | alike).sum())
    return np.concatenate(keys), leaks
