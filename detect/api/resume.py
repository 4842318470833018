"""Going on with a stopped run."""

import shutil
from pathlib import Path
from typing import Any

from detect.api.job import Job, OnEpoch, TrainResult, finished_run, start_job
from detect.api.starting_weights import starting_network
from detect.build import build_network
from detect.config import Config, Overrides, dotted_keys, load_config
from detect.data.classes import is_placeholder
from detect.data.dataset import Dataset
from detect.data.split_record import SplitRecord
from detect.errors import DetectError
from detect.runs.checkpoint import Checkpoint
from detect.runs.folder import files_in_the_way, write_config
from detect.runs.logs import write_logs
from detect.user_parts import UserParts
from detect.utils.files import written_aside
from detect.utils.folders import new_folder
from detect.utils.overwriting import CONFIG, LAST, REPORT, RESULTS, RUN_CONFIG
from detect.utils.terminal import console

# These say where and how a run is computed. Any other key would make it another run.
RESUME_KEYS = (
    "device",
    "data.root",
    "data.workers",
    "data.cache_gb",
    "data.skip_unreadable",
    "train.accumulate",
    "train.precision",
    "train.save_minutes",
    "eval.batch_size",
)


def resume(
    run_folder: str | Path, overrides: Overrides | None = None, *, on_epoch: OnEpoch | None = None, **own_parts: Any
) -> TrainResult:
    """Go on with a run from its last checkpoint. A finished run is left as it is.

    Args:
        run_folder: the run's folder, or its last.pt, which is enough alone.
        overrides: any of `RESUME_KEYS`.
        on_epoch: called with each new row of metrics.jsonl.
        own_parts: those that `detect.train` was given, such as `box_loss`.
    """
    parts = UserParts(**own_parts)
    if fixed := sorted(dotted_keys(overrides).keys() - set(RESUME_KEYS)):
        raise DetectError(
            f"{', '.join(fixed)} cannot change when a run is resumed; only {', '.join(RESUME_KEYS)} can.\n"
            "To train on from its weights under other settings, start a new run with model.init."
        )
    given = Path(run_folder).expanduser()
    path = given if given.is_file() else given / LAST
    version = _version_of(path)
    checkpoint, config = _read_stored(path, overrides)
    results, has_own_folder = _results_in(checkpoint), _has_own_folder(path)
    if results and has_own_folder and (path.parent / RESULTS).exists() and (path.parent / REPORT).exists():
        console.print(f"The run in {path.parent} is finished, and is left as it is.")
        return finished_run(path.parent, results)
    if not results:
        parts.require(config.user_parts)

    with start_job(config, parts, on_epoch) as job:
        on_primary = job.distributed.run_on_primary
        folder = on_primary(lambda: path.parent if has_own_folder else _copy_to_new_folder(path))
        on_primary(lambda: job.hold_folder(folder))
        if _version_of(path) != version:  # A run that held the folder until now has saved again.
            checkpoint, config = _read_stored(path, overrides)
        on_primary(lambda: None if (folder / CONFIG).exists() else write_config(folder, config))
        return _go_on(job, config, folder, checkpoint)


def _go_on(job: Job, config: Config, folder: Path, checkpoint: Checkpoint | None) -> TrainResult:
    if checkpoint and checkpoint.training and (results := _results_in(checkpoint)):
        history = checkpoint.training["state"]["history"]
        job.distributed.run_on_primary(lambda: write_logs(folder, history, afresh=True))
        return job.finish(folder, results)
    if checkpoint is None:  # it was killed before its first save
        data = job.load_data(config)
        network = job.distributed.run_primary_first(lambda: starting_network(config, data.classes, job.parts))
    else:
        data = job.load_data(config, SplitRecord.from_stored(checkpoint.held_out, checkpoint.image_hashes))
        data = _with_classes_of(checkpoint, data)
        network = build_network(config, data.classes, job.parts)
        checkpoint.load_into(network)
    job.distributed.run_on_primary(lambda: data.save(folder))
    return job.train(
        config, data, job.build_step(config, data, network), job.build_batches(config, data), folder, checkpoint
    )


def _version_of(path: Path) -> tuple[int, int] | None:
    """What changes whenever the file is saved."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _has_own_folder(path: Path) -> bool:
    """Whether the run of the checkpoint `path` can go on beside it without replacing another's files."""
    return path.name == LAST and (RUN_CONFIG.is_in(path.parent / CONFIG) or files_in_the_way(path.parent) == [LAST])


def _copy_to_new_folder(path: Path) -> Path:
    folder = new_folder(path.stem if path.name != LAST else "resumed")
    with written_aside(folder / LAST) as partial:
        shutil.copyfile(path, partial)
    return folder


def _read_stored(path: Path, overrides: Overrides | None) -> tuple[Checkpoint | None, Config]:
    """The checkpoint at `path` and its config; or, if the run has not saved yet, the config beside it."""
    if not path.exists():
        if not RUN_CONFIG.is_in(path.parent / CONFIG):
            raise DetectError(f"{path.parent} is not a run folder: it has no {LAST}, and no run's {CONFIG}.")
        return None, load_config(path.parent / CONFIG, overrides)
    checkpoint = Checkpoint.load(path)
    if checkpoint.training is None:
        raise DetectError(f"{path} holds weights alone, so it cannot be resumed. Start from it with model.init.")
    config = load_config(overrides=overrides, stored=[(str(path), checkpoint.config)])
    return checkpoint, config.replace("data", root=config.data.root and config.data.root.absolute())


def _results_in(checkpoint: Checkpoint | None) -> dict[str, Any] | None:
    return checkpoint.training["state"]["results"] if checkpoint and checkpoint.training else None


def _with_classes_of(checkpoint: Checkpoint, data: Dataset) -> Dataset:
    new = sorted({*data.classes} - {*checkpoint.classes})
    gone = sorted(name for name in checkpoint.classes if name not in data.classes and not is_placeholder(name))
    if new or gone:
        raise DetectError(
            f"The classes have changed since this run was saved (new: {new}, gone: {gone}), and its outputs stand for "
            "the old ones.\nPut the labels back, or start a new run from its weights with model.init."
        )
    return data.with_classes(checkpoint.classes)
