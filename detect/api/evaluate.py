"""Scoring a checkpoint, or another detector's result files."""

from pathlib import Path
from typing import Any

from detect.config import Config, Overrides, load_config
from detect.data.dataset import load_split
from detect.data.table import AnnotationTable
from detect.errors import DetectError
from detect.evaluation import Detections, Scores, read_detections, score, write_detections


def evaluate(
    checkpoint: str | Path | None = None,
    overrides: Overrides | None = None,
    *,
    detections: str | Path | None = None,
    cfg: str | Path | None = None,
    save_detections: str | Path | None = None,
) -> Scores:
    """Score `checkpoint` in float32, or else `detections`: a folder of comp4 files or a COCO results file.

    `save_detections` writes what was scored: as COCO results if it ends in .json, or else as a folder of comp4 files.
    """
    if checkpoint is not None and detections is None and cfg is None:
        truth, found, scores = _run_checkpoint(Path(checkpoint), overrides)
    elif detections is not None and checkpoint is None:
        truth, found, scores = _read_files(Path(detections).expanduser(), cfg, overrides)
    else:
        raise DetectError("Give a checkpoint, which holds its own config, or else detections.")
    if save_detections is not None:
        write_detections(Path(save_detections).expanduser(), truth, found)
    return scores


def _truth(config: Config, **options: Any) -> AnnotationTable:
    keys = config.data
    return load_split(keys.folder, keys.val, train=keys.train, seed=config.seed, format=keys.format, **options)


def _read_files(
    path: Path, cfg: str | Path | None, overrides: Overrides | None
) -> tuple[AnnotationTable, Detections, Scores]:
    config = load_config(cfg, overrides)
    truth = _truth(config, open_images=False)
    found = read_detections(path, truth)
    # Unless told otherwise, each kind of file gets the metric of the challenge that it comes from.
    metric = config.eval.metric if "metric" in config.eval.model_fields_set else "voc07" if path.is_dir() else "coco"
    return truth, found, score(truth, found, metric, truth.detection_limit(config.eval.max_detections))


def _run_checkpoint(path: Path, overrides: Overrides | None) -> tuple[AnnotationTable, Detections, Scores]:
    # Imported here because scoring files needs no torch, which takes seconds to load.
    from detect.device import pick_device, tune_process
    from detect.engine.faults import explain_memory
    from detect.engine.team import Team
    from detect.engine.validation import Validator
    from detect.inference.restore import restore

    checkpoint, config, network = restore(path, overrides)
    device = pick_device(config.device)
    tune_process(device)
    truth = _truth(config, classes=checkpoint.classes, held_out=checkpoint.held_out)
    with explain_memory(config):
        validation = Validator(network.to(device), config, truth, Team())()
    return truth, validation.detections, validation.scores
