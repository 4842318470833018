"""Training: a new run, or the rest of a stopped one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from detect.api.prepare import obtain_data, resolve, starting_network, training_config
from detect.build import build_network, build_resize
from detect.checkpoint import Checkpoint
from detect.config import Config, Overrides, load_config
from detect.data.augment import Augment
from detect.data.dataset import Dataset, load_dataset
from detect.device import loader_workers, pick_device, tune_process
from detect.engine.faults import explain_memory
from detect.engine.logs import write_logs
from detect.engine.run_folder import CONFIG, LAST, REPORT, RESULTS, hold, new_folder, refuse_used, resume_command
from detect.engine.step import Stepper
from detect.engine.team import Team, join_team
from detect.engine.trainer import Trainer
from detect.errors import DetectError
from detect.files import write_atomic, write_json
from detect.modeling.network import Network
from detect.report.page import write_report
from detect.terminal import console

# These say where and how a run is computed. Any other key would make it another run.
RESUME_KEYS = (
    "device",
    "data.root",
    "data.workers",
    "data.cache_gb",
    "train.accumulate",
    "train.precision",
    "train.save_minutes",
    "eval.batch_size",
)


@dataclass(frozen=True)
class TrainResult:
    output: Path  # the run folder
    results: dict[str, Any]  # as in results.json

    @property
    def map(self) -> float:
        """The final weights' mAP, from 0 to 1, under `eval.metric`."""
        return self.results["map"]


@dataclass(frozen=True)
class _Job:
    device: torch.device
    team: Team
    workers: int
    held: ExitStack  # what is let go when the job ends


def train(cfg: str | Path | None = None, overrides: Overrides | None = None) -> TrainResult:
    """Train the recipe `cfg` (a path or a shipped name; None for the default) under `overrides`, and score it."""
    config = training_config(cfg, overrides)
    if config.output:
        refuse_used(config.output)
    with _job(config) as job:
        job.team.lead(lambda: obtain_data(config.data))
        data = _load_data(config)
        config = resolve(config, data)
        stepper = _stepper(job, config, job.team.leader_first(lambda: starting_network(config, data.classes)))

        # The folder is made last, so that a mistake above leaves nothing behind.
        def claim() -> Path:
            folder = config.output or new_folder(Path(cfg).stem if cfg else config.data.folder.resolve().name)
            job.held.enter_context(hold(folder))
            refuse_used(folder)
            stored = config.model_copy(update={"output": None}).model_dump(mode="json")
            write_atomic(folder / CONFIG, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
            data.save(folder)
            return folder

        return _run(job, config, data, stepper, job.team.lead(claim), None)


def resume(run_folder: str | Path, overrides: Overrides | None = None) -> TrainResult:
    """Go on with the run in `run_folder` from its last checkpoint. A finished run is left as it is."""
    folder = Path(run_folder).expanduser()
    folder = folder.parent if folder.name == LAST else folder
    if not (folder / CONFIG).is_file():
        raise DetectError(f"{folder} is not a run folder: it has no {CONFIG}.")
    if fixed := sorted((overrides or {}).keys() - set(RESUME_KEYS)):
        raise DetectError(
            f"{', '.join(fixed)} cannot change when a run is resumed; only {', '.join(RESUME_KEYS)} can.\n"
            f"To train on from its weights under other settings, start a new run with model.init={folder / LAST}."
        )
    checkpoint, config = _stored(folder, overrides)
    if (results := _results(checkpoint)) and (folder / RESULTS).exists():
        console.print(f"The run in {folder} is finished, and is left as it is.")
        return TrainResult(folder, results)
    with _job(config) as job:
        job.team.lead(lambda: job.held.enter_context(hold(folder)))
        checkpoint, config = _stored(folder, overrides)  # a run that held the folder until now may have saved again
        if checkpoint and checkpoint.training and (results := _results(checkpoint)):
            history = checkpoint.training["state"]["history"]
            job.team.lead(lambda: write_logs(folder, history, afresh=True))
            return _finish(job, folder, results)
        data = _load_data(config, checkpoint.held_out if checkpoint else None)
        if checkpoint is None:  # it was killed before its first save
            network = job.team.leader_first(lambda: starting_network(config, data.classes))
            job.team.lead(lambda: data.save(folder))
        else:
            _refuse_changed_classes(checkpoint, data)
            network = build_network(config, data.classes)
            network.load_state_dict(checkpoint.model)
        return _run(job, config, data, _stepper(job, config, network), folder, checkpoint)


def _stored(folder: Path, overrides: Overrides | None) -> tuple[Checkpoint | None, Config]:
    if not (folder / LAST).exists():
        return None, load_config(folder / CONFIG, overrides)
    checkpoint = Checkpoint.load(folder / LAST)
    if checkpoint.training is None:
        raise DetectError(
            f"{folder / LAST} holds weights alone, so it cannot be resumed. Start from it with model.init."
        )
    config = load_config(overrides=overrides, stored=[(str(folder / LAST), checkpoint.config)])
    return checkpoint, config.replace("data", root=config.data.folder.absolute())


def _results(checkpoint: Checkpoint | None) -> dict[str, Any] | None:
    return checkpoint.training["state"]["results"] if checkpoint and checkpoint.training else None


def _refuse_changed_classes(checkpoint: Checkpoint, data: Dataset) -> None:
    if list(data.classes) != checkpoint.classes:
        new, gone = sorted({*data.classes} - {*checkpoint.classes}), sorted({*checkpoint.classes} - {*data.classes})
        raise DetectError(
            f"The classes have changed since this run was saved (new: {new}, gone: {gone}), and its outputs stand for "
            "the old ones.\nPut the labels back, or start a new run from its weights with model.init."
        )


@contextmanager
def _job(config: Config) -> Iterator[_Job]:
    device = pick_device(config.device)
    workers = loader_workers(device) if config.data.workers is None else config.data.workers
    tune_process(device)
    gpus = [device] if device.type == "cuda" else []
    with join_team(device) as team, torch.random.fork_rng(gpus), explain_memory(config), ExitStack() as held:
        if config.train.batch_size < team.size * config.train.accumulate:
            raise DetectError(
                f"train.batch_size ({config.train.batch_size}) is shared by all processes, so it must be at least "
                f"their number ({team.size}) times train.accumulate ({config.train.accumulate})."
            )
        held.callback(setattr, console, "quiet", console.quiet)
        console.quiet = console.quiet or not team.leads
        torch.default_generator.manual_seed(config.seed)
        yield _Job(device, team, workers, held)


def _load_data(config: Config, held_out: list[str] | None = None) -> Dataset:
    keys = config.data
    data = load_dataset(keys.folder, keys.train, keys.val, seed=config.seed, format=keys.format, held_out=held_out)
    console.print("\n".join(data.summary()))
    return data


def _stepper(job: _Job, config: Config, network: Network) -> Stepper:
    stepper = Stepper(network, config, job.device, job.team)
    dtype = str(stepper.dtype).removeprefix("torch.")
    weights = sum(weight.numel() for weight in network.parameters())
    console.print(
        f"{config.model.backbone}, {weights / 1e6:.1f}M weights, {len(network.anchors):,} anchors, "
        f"{config.loss.classification} and {config.loss.box}, on {job.device} in {dtype}"
        + (f", {job.team.size} processes" if job.team.size > 1 else "")
    )
    return stepper


def _run(
    job: _Job, config: Config, data: Dataset, stepper: Stepper, folder: Path, resumed: Checkpoint | None
) -> TrainResult:
    trainer = Trainer(config, data, stepper, folder, job.team, resumed)
    console.print(f"{f'Resuming at step {trainer.state.step}' if resumed else 'Training'} in {folder}")
    try:
        trainer.run(Augment(build_resize(config), **config.augment.model_dump()), job.workers)
        assert trainer.state.results is not None
        return _finish(job, folder, trainer.state.results)
    except DetectError as error:
        raise DetectError(
            f"{error}\nWhat was saved before is whole. To go on from it: {resume_command(folder)}"
        ) from error


def _finish(job: _Job, folder: Path, results: dict[str, Any]) -> TrainResult:
    job.team.lead(lambda: write_json(folder / RESULTS, results))
    job.team.lead(lambda: write_report([folder], folder / REPORT))
    return TrainResult(folder, results)
