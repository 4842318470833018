"""What a new run and a resumed one share: the process's set-up, loading the data, and training to the end."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from detect import build
from detect.api.kept_classes import build_teacher, with_old_classes
from detect.config import Config
from detect.data.dataset import Dataset, load_dataset
from detect.data.split_record import SplitRecord
from detect.device import loader_workers, pick_device, pick_dtype, tune_process
from detect.engine.checkpointer import Checkpointer
from detect.engine.distributed import Distributed, init_distributed
from detect.engine.guards import DeadRun, explain_memory
from detect.engine.step import TrainStep, prepare_for_training
from detect.engine.token_cache import TokenCache
from detect.engine.trainer import Trainer
from detect.engine.validation import Validator
from detect.errors import DetectError
from detect.loading.balance import repeat_factors
from detect.loading.loader import StepSampler, TrainingBatches
from detect.modeling.network import Network
from detect.modeling.teacher import Teacher
from detect.report.page import write_report
from detect.runs.checkpoint import Checkpoint
from detect.runs.folder import hold, resume_command
from detect.runs.logs import Row
from detect.runs.state import RunState
from detect.user_parts import UserParts
from detect.utils.files import write_json
from detect.utils.overwriting import BEST, LAST, REPORT, RESULTS
from detect.utils.terminal import console

OnEpoch = Callable[[Row], Any]


@dataclass(frozen=True)
class TrainResult:
    """A finished run."""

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
class Job:
    """One process's part in a run."""

    device: torch.device
    distributed: Distributed
    workers: int
    parts: UserParts
    on_epoch: OnEpoch | None
    cleanup: ExitStack

    def hold_folder(self, folder: Path) -> None:
        """Keep other runs out of `folder` until the job ends."""
        self.cleanup.enter_context(hold(folder))

    def load_data(self, config: Config, record: SplitRecord | None = None) -> Dataset:
        keys, parts = config.data, self.parts
        data = load_dataset(
            keys.folder if parts.train_data is None else None,
            seed=config.seed,
            record=record,
            train_data=parts.train_data,
            val_data=parts.val_data,
            **keys.dataset_options,
        )
        console.print("\n".join(data.summary()))
        return with_old_classes(config, data, parts)

    def build_step(self, config: Config, data: Dataset, network: Network) -> TrainStep:
        teacher = build_teacher(config, data, network, self.parts)
        step = build_step(config, network, self.device, self.distributed, self.parts, teacher)
        backbone = config.model.backbone if self.parts.backbone is None else "your backbone"
        class_loss = config.loss.classification if self.parts.class_loss is None else "your class loss"
        box_loss = config.loss.box if self.parts.box_loss is None else "your box loss"
        weights = sum(weight.numel() for weight in network.parameters())
        processes = f", {self.distributed.world_size} processes" if self.distributed.world_size > 1 else ""
        console.print(
            f"{backbone}, {weights / 1e6:.1f}M weights, {len(network.anchors().boxes):,} anchors, {class_loss} and "
            f"{box_loss}, on {self.device} in {str(step.dtype).removeprefix('torch.')}{processes}"
        )
        return step

    def build_batches(self, config: Config, data: Dataset) -> TrainingBatches:
        # Each process that loads images has a cache of its own.
        cache_bytes = 1e9 * config.data.cache_gb / (self.distributed.world_size * max(1, self.workers))
        return build.build_batches(config, data.trainable, self.parts, cache_bytes, self.device)

    def train(
        self,
        config: Config,
        data: Dataset,
        step: TrainStep,
        batches: TrainingBatches,
        folder: Path,
        resumed: Checkpoint | None = None,
    ) -> TrainResult:
        """Train in `folder`, from the start or from the checkpoint `resumed`, and write the results."""
        trainer = self._trainer(config, data, step, batches, folder, resumed)
        console.print(f"{f'Resuming at step {trainer.state.step}' if resumed else 'Training'} in {folder}")
        try:
            return self.finish(folder, trainer.run())
        except DetectError as error:
            if not isinstance(error, DeadRun):
                error.args = (f"{error}\nWhat was saved before is whole. To go on from it: {resume_command(folder)}",)
            raise

    def finish(self, folder: Path, results: dict[str, Any]) -> TrainResult:
        self.distributed.run_on_primary(lambda: write_json(folder / RESULTS, results))
        self.distributed.run_on_primary(lambda: write_report([folder], folder / REPORT))
        return finished_run(folder, results)

    def _trainer(
        self,
        config: Config,
        data: Dataset,
        step: TrainStep,
        batches: TrainingBatches,
        folder: Path,
        resumed: Checkpoint | None,
    ) -> Trainer:
        network, train, distributed, state = step.network, config.train, self.distributed, RunState()
        if resumed and resumed.training:
            step.load_state_dict(resumed.training)
            state = RunState.from_dict(resumed.training["state"])
        template = Checkpoint(
            config=config.model_dump(mode="json"),
            classes=list(data.classes),
            model={},
            score_threshold=resumed.score_threshold if resumed else None,
            held_out=data.record.held_out,
            image_hashes=data.record.hashes(),
        )
        validator = Validator(
            network,
            build.build_resize(config),
            build.build_postprocess(config, network),
            data.val,
            metric=config.eval.metric,
            batch_size=build.scoring_batch_size(config, self.device),
            criterion=step.criterion,
            use_difficult=config.data.use_difficult,
            seen_in_training=data.shared_images,
            distributed=distributed,
            unlabelled=data.kept_classes,
        )
        sampler = StepSampler(
            len(data.train),
            train.batch_size,
            config.seed,
            parts=train.accumulate * len(step.replicas),
            rank=distributed.rank,
            world_size=distributed.world_size,
            repeats=config.augment.crops_per_image or 1,
            factors=repeat_factors(data.trainable) if train.balance_classes else None,
        )
        tokens = None
        if batches.augment.origin_stride:
            tokens = TokenCache(batches.table, validator.resize, step.dtype, folder)
            self.cleanup.enter_context(closing(tokens))
        return Trainer(
            step=step,
            batches=batches,
            sampler=sampler,
            resizing=build.build_progressive_resizing(config, network),
            validator=validator,
            checkpointer=Checkpointer(folder, step, template),
            settings=train,
            validate_every=config.eval.every,
            workers=self.workers,
            on_epoch=self.on_epoch,
            state=state,
            tokens=tokens,
        )


@contextmanager
def start_job(config: Config, parts: UserParts, on_epoch: OnEpoch | None) -> Iterator[Job]:
    """Choose the device, join any other processes and seed torch. The caller's random state is put back after."""
    device = pick_device(config.device)
    workers = loader_workers(device) if config.data.workers is None else config.data.workers
    tune_process(device)
    with ExitStack() as cleanup:
        distributed = cleanup.enter_context(init_distributed(device))
        cleanup.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        cleanup.enter_context(explain_memory(config))
        if config.train.batch_size < distributed.world_size * config.train.accumulate:
            raise DetectError(
                f"train.batch_size ({config.train.batch_size}) is shared by all processes, so it must be at least "
                f"their number ({distributed.world_size}) times train.accumulate ({config.train.accumulate})."
            )
        cleanup.callback(setattr, console, "quiet", console.quiet)
        console.quiet = console.quiet or not distributed.is_primary
        torch.default_generator.manual_seed(config.seed)
        yield Job(device, distributed, workers, parts, on_epoch, cleanup)


def build_step(
    config: Config,
    network: Network,
    device: torch.device,
    distributed: Distributed = Distributed(),  # noqa: B008 (it is frozen)
    parts: UserParts = UserParts(),  # noqa: B008 (so is this)
    teacher: Teacher | None = None,
) -> TrainStep:
    """Move `network` to `device`, and put it together with its criterion and its optimiser."""
    train = config.train
    sync_batch_norm = distributed.world_size > 1 and device.type == "cuda" and not train.freeze_norm
    network = prepare_for_training(network, device, sync_batch_norm)
    # The user's own code in a step may not be safe to run on two threads at once.
    is_all_ours = not {"box_loss", "class_loss", "backbone", "branches"} & set(parts.names())
    return TrainStep(
        network,
        build.build_criterion(config, network, parts),
        build.build_optimizer(config, network),
        dtype=pick_dtype(device, train.precision),
        clip_grad_norm=train.clip_grad_norm,
        freeze_norm=train.freeze_norm,
        distributed=distributed,
        shared_images=train.batch_size // train.accumulate if is_all_ours else 0,
        teacher=teacher,
        graphed=not {"backbone", "branches"} & set(parts.names()),  # A graph would run their Python only once.
    )


def finished_run(folder: Path, results: dict[str, Any]) -> TrainResult:
    """The result of a run that has ended. One that learnt nothing is an error."""
    if cause := results.get("learnt_nothing", {}).get("cause"):
        raise DeadRun(
            f"The run in {folder} learnt nothing: its mAP of {results['map']:.2%} is what chance gives.\n{cause}"
        )
    return TrainResult(folder, results)
