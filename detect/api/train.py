"""Training: a new run, or the rest of a stopped one."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from detect.api.prepare import obtain_data, resolve, starting_network, training_config
from detect.build import build_network, build_resize, with_fitting_strides
from detect.checkpoint import Checkpoint
from detect.config import Config, Overrides, dotted_keys, load_config
from detect.config.migration import from_format_1
from detect.config.recipes import read_recipe
from detect.data.augment import Augment
from detect.data.classes import is_placeholder
from detect.data.dataset import Dataset, load_dataset
from detect.data.split_record import SplitRecord
from detect.device import loader_workers, pick_device, tune_process
from detect.engine.faults import DeadRun, explain_memory
from detect.engine.logs import write_logs
from detect.engine.run_folder import files_in_the_way, hold, new_folder, refuse_data_folder, refuse_used, resume_command
from detect.engine.step import Stepper
from detect.engine.team import Team, join_team
from detect.engine.trainer import Trainer
from detect.errors import DetectError
from detect.files import write_atomic, write_json, written_aside
from detect.modeling.network import Network
from detect.overwriting import BEST, CONFIG, LAST, REPORT, RESULTS, RUN_CONFIG
from detect.report.page import write_report
from detect.terminal import console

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


@dataclass(frozen=True)
class TrainResult:
    output: Path  # the run folder
    results: dict[str, Any]  # as in results.json

    @property
    def map(self) -> float:
        """The final weights' mAP, from 0 to 1, under `eval.metric`."""
        return self.results["map"]

    @property
    def checkpoint(self) -> Path:
        """The file to use: best.pt, or last.pt for a run whose best.pt is gone or was chosen by format 1's rule."""
        best = self.output / BEST
        return best if "best" in self.results and best.exists() else self.output / LAST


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
        if config.output:
            refuse_data_folder(config.output, data.root, data.used_files)
            data.guard_folder(config.output)
        network = job.team.leader_first(lambda: starting_network(config, data.classes))
        if not network.strides_fit():
            console.print(f"anchors.strides {config.anchors.strides} do not suit this input size: using image.")
        config = with_fitting_strides(config, network)
        stepper = _stepper(job, config, network)

        # The folder is made last, so that a mistake above leaves nothing behind.
        def claim() -> Path:
            folder = config.output or new_folder(Path(cfg).stem if cfg else config.data.folder.resolve().name)
            job.held.enter_context(hold(folder))
            refuse_used(folder)
            _write_config(folder, config)
            data.save(folder)
            return folder

        return _run(job, config, data, stepper, job.team.lead(claim), None)


def resume(run_folder: str | Path, overrides: Overrides | None = None) -> TrainResult:
    """Go on with a run, from its folder or from its last.pt alone. A finished run is left as it is."""
    if fixed := sorted(dotted_keys(overrides).keys() - set(RESUME_KEYS)):
        raise DetectError(
            f"{', '.join(fixed)} cannot change when a run is resumed; only {', '.join(RESUME_KEYS)} can.\n"
            "To train on from its weights under other settings, start a new run with model.init."
        )
    given = Path(run_folder).expanduser()
    path = given if given.is_file() else given / LAST
    checkpoint, config = _stored(path, overrides)
    has_own_folder = _has_own_folder(path)
    if (
        (results := _results(checkpoint))
        and has_own_folder
        and all((path.parent / name).exists() for name in (RESULTS, REPORT))
    ):
        console.print(f"The run in {path.parent} is finished, and is left as it is.")
        return _result(path.parent, results)
    with _job(config) as job:
        folder = job.team.lead(lambda: path.parent if has_own_folder else _copied_to_new_folder(path))
        job.team.lead(lambda: job.held.enter_context(hold(folder)))
        checkpoint, config = _stored(folder / LAST, overrides)  # a run that held the folder may have saved again
        job.team.lead(lambda: None if (folder / CONFIG).exists() else _write_config(folder, config))
        if checkpoint and checkpoint.training and (results := _results(checkpoint)):
            history = checkpoint.training["state"]["history"]
            job.team.lead(lambda: write_logs(folder, history, afresh=True))
            return _finish(job, folder, results)
        if checkpoint is None:  # it was killed before its first save
            data = _load_data(config)
            network = job.team.leader_first(lambda: starting_network(config, data.classes))
        else:
            data = _load_data(config, SplitRecord.from_stored(checkpoint.held_out, checkpoint.image_hashes))
            data = _with_classes_of(checkpoint, data)
            network = build_network(config, data.classes)
            network.load_state_dict(checkpoint.model)
        job.team.lead(lambda: data.save(folder))
        return _run(job, config, data, _stepper(job, config, network), folder, checkpoint)


def _has_own_folder(path: Path) -> bool:
    """Whether the run of the checkpoint `path` can go on beside it without replacing another's files."""
    return path.name == LAST and (RUN_CONFIG.is_in(path.parent / CONFIG) or files_in_the_way(path.parent) == [LAST])


def _copied_to_new_folder(path: Path) -> Path:
    folder = new_folder(path.stem if path.name != LAST else "resumed")
    with written_aside(folder / LAST) as partial:
        shutil.copyfile(path, partial)
    return folder


def _write_config(folder: Path, config: Config) -> None:
    stored = config.model_copy(update={"output": None}).model_dump(mode="json")
    write_atomic(folder / CONFIG, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))


def _stored(path: Path, overrides: Overrides | None) -> tuple[Checkpoint | None, Config]:
    """The checkpoint at `path` and its config; or, if the run has not saved yet, the config beside it."""
    if not path.exists():
        if not (path.parent / CONFIG).is_file():
            raise DetectError(f"{path.parent} is not a run folder: it has no {LAST} and no {CONFIG}.")
        origin, values = read_recipe(path.parent / CONFIG)[-1]
        return None, load_config(overrides=overrides, stored=[(origin, from_format_1(values))])
    checkpoint = Checkpoint.load(path)
    if checkpoint.training is None:
        raise DetectError(f"{path} holds weights alone, so it cannot be resumed. Start from it with model.init.")
    config = load_config(overrides=overrides, stored=[(str(path), checkpoint.config)])
    return checkpoint, config.replace("data", root=config.data.folder.absolute())


def _results(checkpoint: Checkpoint | None) -> dict[str, Any] | None:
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


def _load_data(config: Config, record: SplitRecord | None = None) -> Dataset:
    keys = config.data
    data = load_dataset(
        keys.folder,
        keys.train,
        keys.val,
        seed=config.seed,
        pixel_range=keys.pixel_range,
        record=record,
        **keys.reader_options,
    )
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
    except DeadRun:
        raise
    except DetectError as error:
        error.args = (f"{error}\nWhat was saved before is whole. To go on from it: {resume_command(folder)}",)
        raise


def _finish(job: _Job, folder: Path, results: dict[str, Any]) -> TrainResult:
    job.team.lead(lambda: write_json(folder / RESULTS, results))
    job.team.lead(lambda: write_report([folder], folder / REPORT))
    return _result(folder, results)


def _result(folder: Path, results: dict[str, Any]) -> TrainResult:
    if cause := results.get("learnt_nothing", {}).get("cause"):
        raise DeadRun(
            f"The run in {folder} learnt nothing: its mAP of {results['map']:.2%} is what chance gives.\n{cause}"
        )
    return TrainResult(folder, results)
