"""Making a data set's splits safe to use: no undecodable images, and no leaks from one into another."""

from pathlib import Path
from typing import Any

import numpy as np

from detect.data.classes import with_classes
from detect.data.fingerprints import ImageSurvey
from detect.data.given_splits import Splits, listed_in
from detect.data.holdout import choose_validation
from detect.data.look_alikes import look_alike_groups, with_look_alike
from detect.data.problems import Findings
from detect.data.split_record import SplitRecord, image_keys
from detect.errors import DetectError
from detect.structures.table import AnnotationTable, concatenate
from detect.utils.pixels import PixelRange


def make_split(
    table: AnnotationTable, seed: int, survey: ImageSurvey | None, val_share: float
) -> tuple[AnnotationTable, AnnotationTable]:
    """Part a table into train and val. Without a `survey` of its images, only their names show which are copies."""
    groups = look_alike_groups(table, survey.fingerprints(table) if survey else None)
    chosen = choose_validation(table, seed, groups, val_share)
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


def _without(table: AnnotationTable, indices: Any) -> AnnotationTable:
    return table.select(np.delete(np.arange(len(table)), list(indices))) if indices else table


def drop_undecodable(splits: Splits, survey: ImageSurvey) -> None:
    """A few damaged training images are left out and counted. A damaged validation image would change the score."""
    if len(survey.errors(splits.train)) > most_lost_images(len(splits.train)):
        splits.train = decodable(splits.train, survey)
    else:
        splits.train = _count_and_drop(splits.train, survey)
    if splits.val is not None:
        splits.val = decodable(splits.val, survey)
    survey.findings.stop_on_faults()
    if splits.test is not None:
        splits.test = _count_and_drop(splits.test, survey)


def _count_and_drop(table: AnnotationTable, survey: ImageSurvey) -> AnnotationTable:
    """The table without the images that cannot be decoded, which are counted and stop nothing."""
    errors = survey.errors(table)
    survey.findings.count("unreadable_image", (table.paths[index] for index in errors))
    return _without(table, errors)


def most_lost_images(images: int) -> int:
    """How many of its training images a run may lose and still be the run that was asked for."""
    return max(1, images // 4)


def take_out_test_images(splits: Splits, survey: ImageSurvey) -> None:
    if splits.test is not None:
        leaked = np.isin(survey.fingerprints(splits.train).digests, survey.fingerprints(splits.test).digests)
        survey.findings.count("test_image_in_train", (splits.train.paths[index] for index in np.flatnonzero(leaked)))
        splits.train = splits.train.select(~leaked)


def require_training_boxes(train: AnnotationTable, root: Path) -> None:
    if not len(train):
        raise DetectError(f"{root} has no images outside its val and test splits. Name some with data.train.")
    if not len(train.for_training().boxes):
        raise DetectError(f"No training box in {root} is inside its image and 2 pixels a side. Are they in pixels?")


def restore_split(splits: Splits, record: SplitRecord, survey: ImageSurvey) -> None:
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


def count_leaks(splits: Splits, survey: ImageSurvey) -> tuple[np.ndarray, int]:
    """Count the validation images that are, or look like, training images.

    Returns the keys of all such images, the test split's too, and how many of them are in val.
    """
    assert splits.val is not None
    train, findings = splits.train, survey.findings
    train_digests, keys, leaks = survey.fingerprints(train).digests, [], 0
    for table in (splits.val, splits.test) if splits.test is not None else (splits.val,):
        same = np.isin(survey.fingerprints(table).digests, train_digests)
        both = concatenate([with_classes(train, table.classes), table.select(~same)])
        alike = np.zeros(len(table), bool)
        alike[~same] = with_look_alike(both, survey.fingerprints(both), np.arange(len(both)) < len(train))[len(train) :]
        keys.append(keys_of(table, survey)[same | alike])
        if table is splits.val:
            findings.count("shared_image", (table.paths[index] for index in np.flatnonzero(same)))
            findings.count("look_alike", (table.paths[index] for index in np.flatnonzero(alike)))
            leaks = int((same | alike).sum())
    return np.concatenate(keys), leaks
