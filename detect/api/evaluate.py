"""Scoring a checkpoint, or another detector's result files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from detect.config import Config, Overrides, dotted_keys, load_config
from detect.config.schema import READER_KEYS
from detect.data.dataset import load_split
from detect.data.given_splits import open_reader, read_splits, read_validation
from detect.data.scored import load_scored_images, whole_table
from detect.data.split_record import SplitRecord
from detect.errors import DetectError
from detect.evaluation import Detections, Scores, score, write_detections
from detect.evaluation.files import guard_detections, holds_predictions, read_with_notes
from detect.inference.detector import refuse_runtime
from detect.inference.onnx_model import OnnxModel, is_onnx
from detect.inference.scoring import detections_on
from detect.structures.table import AnnotationTable
from detect.user_parts import UserParts

# The keys that say which images are scored, and by what measure.
_SCORING_KEYS = {"eval.metric", *(f"data.{key}" for key in ("root", "train", "val", *READER_KEYS))}


def evaluate(
    checkpoint: str | Path | None = None,
    overrides: Overrides | None = None,
    *,
    detections: str | Path | None = None,
    cfg: str | Path | None = None,
    save_detections: str | Path | None = None,
    runtime: str = "auto",
    **own_parts: Any,
) -> Scores:
    """Score `checkpoint` in float32, or an .onnx file; or else `detections`: comp4, COCO results or predict's JSON.

    `save_detections` writes what was scored: as COCO results if it ends in .json, or else as a folder of comp4 files.
    `runtime`, and the `backbone` and `branches` in `own_parts`, are as `Detector.load` takes them.
    """
    if save_detections is not None:
        inputs = [Path(path).expanduser() for path in (checkpoint, detections) if path is not None]
        guard_detections(Path(save_detections).expanduser(), inputs)
    if checkpoint is None or not is_onnx(checkpoint):
        refuse_runtime(runtime)
    is_model_alone = detections is None and cfg is None
    if checkpoint is not None and is_model_alone and is_onnx(checkpoint):
        truth, found, scores = _run_exported(Path(checkpoint), overrides, runtime)
    elif checkpoint is not None and is_model_alone:
        truth, found, scores = _run_checkpoint(Path(checkpoint), overrides, UserParts(**own_parts))
    elif detections is not None and checkpoint is None:
        truth, found, scores = _read_files(Path(detections).expanduser(), cfg, overrides)
    else:
        raise DetectError("Give a checkpoint, which holds its own config, or else detections.")
    if save_detections is not None:
        write_detections(Path(save_detections).expanduser(), truth, found)
    return scores


def _read_files(
    path: Path, cfg: str | Path | None, overrides: Overrides | None
) -> tuple[AnnotationTable, Detections, Scores]:
    config = load_config(cfg, overrides)
    truth, found, notes = _truth_and_detections(config, path)
    # Unless told otherwise, each kind of file gets the metric of the challenge that it comes from.
    metric = config.eval.metric if "metric" in config.eval.model_fields_set else "voc07" if path.is_dir() else "coco"
    scores = score(truth, found, metric, truth.detection_limit(config.eval.max_detections))
    return truth, found, replace(scores, notes=notes)


def _truth_and_detections(config: Config, path: Path) -> tuple[AnnotationTable, Detections, list[str]]:
    """The validation split and its detections. With no such split, every image is scored."""
    keys = config.data
    reader = open_reader(keys.folder, open_images=False, **keys.reader_options)
    truth = read_validation(reader, keys.train, keys.val)
    splits = read_splits(reader, keys.train, ()) if truth is None else None
    problems = [problem.line() for problem in reader.findings.problems()]
    if splits is not None:
        truth = splits.val
    if truth is not None:
        found, notes = read_with_notes(path, truth)
        return truth, found, notes + problems

    # Detections that keep to the test split, or to the split that training would make, were made on that alone.
    assert splits is not None
    parts = {"the test split": lambda: splits.test}
    parts[f"the split that a run with seed {config.seed} makes"] = lambda: load_split(
        keys.folder,
        train=keys.train,
        seed=config.seed,
        val_share=keys.val_share,
        open_images=False,
        **keys.reader_options,
    )
    for name, load in parts.items():
        with suppress(DetectError):
            if (truth := load()) is not None:
                found, notes = read_with_notes(path, truth)
                if len(found) and not holds_predictions(path):
                    return truth, found, [f"Scored {name}, since no detection is on another image.", *notes, *problems]
    truth = whole_table(splits)
    found, notes = read_with_notes(path, truth)
    return truth, found, notes + problems


def open_exported(path: Path, overrides: Overrides | None, runtime: str) -> tuple[OnnxModel, Config]:
    """An exported model, and a config that says which labelled images to run it on."""
    keys = dotted_keys(overrides)
    model = OnnxModel.load(
        path, runtime, {key: value for key, value in keys.items() if ".".join(key.split(".")[:2]) not in _SCORING_KEYS}
    )
    model.tune_process()
    config = load_config(overrides={"eval.metric": model.metadata.metric, **keys})
    if config.data.root is None:
        raise DetectError("An exported model does not know where its data is. Give data.root=FOLDER.")
    return model, config


def _run_exported(path: Path, overrides: Overrides | None, runtime: str) -> tuple[AnnotationTable, Detections, Scores]:
    model, config = open_exported(path, overrides, runtime)
    images = load_scored_images(
        config.data.folder,
        config.data.train,
        config.data.val,
        classes=model.classes,
        record=SplitRecord.from_digests(model.metadata.image_digests),
        is_own_data=False,
        pixel_range=model.resize.pixel_range,
        **config.data.reader_options,
    )
    found = detections_on(model, images.truth, config.eval.score_threshold)
    scores = score(images.truth, found, config.eval.metric, model.metadata.max_detections)
    return images.truth, found, replace(scores, notes=images.notes, images_in_train_and_val=images.seen_in_training)


def _run_checkpoint(
    path: Path, overrides: Overrides | None, parts: UserParts
) -> tuple[AnnotationTable, Detections, Scores]:
    # Imported here because scoring files needs no torch, which takes seconds to load.
    from detect.build import build_postprocess, build_resize, scoring_batch_size
    from detect.device import pick_device, tune_process
    from detect.engine.guards import explain_memory
    from detect.engine.validation import Validator
    from detect.inference.restore import restore

    checkpoint, config, network = restore(path, overrides, parts)
    device = pick_device(config.device)
    tune_process(device)
    keys, trained_on = config.data, checkpoint.config["data"].get("root")
    images = load_scored_images(
        keys.folder,
        keys.train,
        keys.val,
        classes=checkpoint.classes,
        record=SplitRecord.from_stored(checkpoint.held_out, checkpoint.image_hashes),
        is_own_data=trained_on is not None and keys.folder.resolve() == Path(trained_on).resolve(),
        pixel_range=keys.settled_pixel_range,
        **keys.reader_options,
    )
    validator = Validator(
        network.to(device),
        build_resize(config),
        build_postprocess(config, network),
        images.truth,
        metric=config.eval.metric,
        batch_size=scoring_batch_size(config, device),
        seen_in_training=images.seen_in_training,
    )
    with explain_memory(config):
        validation = validator()
    return images.truth, validation.detections, replace(validation.scores, notes=images.notes)
