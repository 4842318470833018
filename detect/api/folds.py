"""Models for judging the images that a model was trained on, whose errors it has partly learnt by heart."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from detect.config import Config
from detect.data.fingerprints import ImageSurvey
from detect.data.split_checks import keys_of
from detect.data.split_record import SplitRecord
from detect.errors import DetectError
from detect.inference.detector import Detector
from detect.structures.table import AnnotationTable
from detect.utils.terminal import console

FOLDS = 2
LENGTH = 1 / 3  # of each fold's epochs, as a share of the run's
_VALIDATED = 32  # images, which only show that a fold's model has learnt something


def trained_on(record: SplitRecord, truth: AnnotationTable, survey: ImageSurvey) -> np.ndarray:
    """The indices of the images that are among the training images of `record`."""
    return np.flatnonzero(SplitRecord(train=record.train).flatters(keys_of(truth, survey)))


def held_out_models(config: Config, truth: AnnotationTable, seen: np.ndarray) -> Iterator[tuple[Detector, np.ndarray]]:
    """Part the images `seen` into folds. Yields a model that was trained on all the others, and each fold's indices.

    The models are trained as the run of `config` was, but for less long.
    """
    from detect.api.train import train  # An exported model is audited without torch.

    length: dict[str, Any] = {"train.epochs": math.ceil(LENGTH * (config.train.epochs or 1))}
    if config.train.minutes:
        length = {"train.minutes": LENGTH * config.train.minutes / FOLDS}
    keys: dict[str, Any] = config.model_dump(mode="json") | length | {"data.rename": {}, "data.classes": []}
    keys |= {"eval.every": 10**6, "train.patience": None, "loss.class_weights": {}}
    shuffled, usable = np.random.default_rng(config.seed).permutation(seen), truth.select_rows(~truth.crowd)
    for number, fold in enumerate(np.array_split(shuffled, FOLDS), 1):
        console.print(f"Training model {number} of {FOLDS}, for {len(fold):,} training images. --no-folds skips this.")
        others = np.setdiff1d(np.arange(len(truth)), fold)
        if not len(fold) or not len(others):
            raise DetectError("There are too few images.")
        with tempfile.TemporaryDirectory() as folder:
            run = train(
                overrides=keys | {"output": Path(folder, "run")},
                train_data=_items(usable, others),
                val_data=_items(usable, fold[:_VALIDATED]),
            )
            detector = Detector.load(run.checkpoint, config.device)
        yield detector, fold


def _items(table: AnnotationTable, indices: np.ndarray) -> list[tuple[Path, np.ndarray, list[str]]]:
    names = np.array(table.classes, object)[table.labels]
    return [(table.path(at), table.boxes[table.rows(at)], names[table.rows(at)].tolist()) for at in indices]
