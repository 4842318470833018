"""Which images of a folder a checkpoint is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.data.classes import extended, with_classes
from detect.data.fingerprints import ImageSurvey
from detect.data.given_splits import Splits, open_reader, read_splits, read_validation
from detect.data.split_checks import count_flat_images, decodable, keys_of, relative_paths
from detect.data.split_record import SplitRecord
from detect.errors import DetectError
from detect.structures.table import AnnotationTable, concatenate
from detect.utils.pixels import PixelRange
from detect.utils.text import counted


@dataclass(frozen=True)
class ScoredImages:
    truth: AnnotationTable
    seen_in_training: int  # those of them that were trained on, or look like one that was
    notes: list[str]  # what was left out or mended


def load_scored_images(
    root: Path,
    train: Sequence[str],
    val: Sequence[str],
    *,
    classes: Sequence[str],
    record: SplitRecord,
    is_own_data: bool,
    pixel_range: PixelRange,
    **options: Any,
) -> ScoredImages:
    """The images to score a model on, given its `classes` and the `record` of its run. The first that applies:

    1. the sources `val`;
    2. the folder's own validation split, if the model was trained on none of it;
    3. the images that the run held out, if they are there among those that it trained on;
    4. every image that it was not trained on.

    `is_own_data` says that `root` is the folder that the run was trained on.
    """
    reader = open_reader(root, **options)
    findings, survey = reader.findings, ImageSurvey(reader.findings)

    def checked(table: AnnotationTable) -> AnnotationTable:
        table = decodable(table, survey)
        findings.stop_on_faults()
        return table

    def holds_trained_images(table: AnnotationTable) -> bool:
        if record.train is None:  # Format 1 knows only that a run which made its split trained on all the rest.
            return is_own_data and record.held_out is not None
        return bool(record.find_split([], keys_of(table, survey))[0].any())

    splits, truth = None, read_validation(reader, train, val)
    if truth is None:
        splits = read_splits(reader, train, ())
        truth = splits.val
    notes: list[str] = []
    truth = None if truth is None else checked(truth)
    if truth is None or (not val and holds_trained_images(truth)):
        pool = checked(whole_table(splits or read_splits(reader, train, ())))
        truth, notes = _not_trained_on(pool, record, is_own_data, survey)

    count_flat_images(truth, pixel_range, survey)
    notes += [problem.line() for problem in findings.problems()]
    seen = int(record.flatters(keys_of(truth, survey)).sum())
    return ScoredImages(with_classes(truth, extended(classes, truth.classes)), seen, notes)


def whole_table(splits: Splits) -> AnnotationTable:
    """Every image of every split."""
    tables = [table for table in (splits.train, splits.val, splits.test) if table is not None and len(table)]
    if not tables:
        raise DetectError("There are no labelled images to score. `detect check` says what was read.")
    return concatenate([with_classes(table, tables[-1].classes) for table in tables])


def _not_trained_on(
    pool: AnnotationTable, record: SplitRecord, is_own_data: bool, survey: ImageSurvey
) -> tuple[AnnotationTable, list[str]]:
    root = survey.findings.root
    trained, held_out = record.find_split(relative_paths(pool, root), keys_of(pool, survey))
    cannot_tell = held_out is None and record.train is None and is_own_data
    if trained.all() or cannot_tell:
        raise DetectError(
            f"The images that this model's run held out are not in {root}, and it was trained on the others.\n"
            "Name the images to score with data.val; data.val=. scores them all."
        )
    if not trained.any():
        return pool, []
    if held_out is not None:
        others = counted(int((~held_out).sum()), "image")
        return pool.select(held_out), [
            f"These are the images that the run held out. The folder's other {others} are not scored."
        ]
    return pool.select(~trained), [f"Left out {counted(int(trained.sum()), 'image')} that the model was trained on."]
