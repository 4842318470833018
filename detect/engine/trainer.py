"""The training loop: steps, validation, logs and checkpoints."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import torch
from rich.progress import Progress

from detect.checkpoint import Checkpoint
from detect.config import Config
from detect.data.augment import Augment
from detect.data.dataset import Dataset
from detect.data.loader import Batch, StepPlan, TrainingBatches, open_loader
from detect.engine.faults import FaultWatch
from detect.engine.logs import Row, print_row, write_logs
from detect.engine.run_folder import BEST, LAST, resume_command
from detect.engine.schedule import rate_factor
from detect.engine.state import EpochTotals, RunState
from detect.engine.step import Stepper
from detect.engine.stopping import Stopped, StopRequest, catch_stops
from detect.engine.team import Team
from detect.engine.validation import Validation, Validator
from detect.report.analysis import write_analysis
from detect.terminal import console, progress_bars

MAX_VALIDATIONS = 20  # unless eval.every says otherwise


class Trainer:
    """Runs a resolved config to its end, from the start or from the checkpoint `resumed`."""

    def __init__(
        self, config: Config, data: Dataset, stepper: Stepper, folder: Path, team: Team, resumed: Checkpoint | None
    ) -> None:
        self.config, self.data, self.stepper, self.folder, self.team = config, data, stepper, folder, team
        self.state, self.score_threshold = RunState(), None
        if resumed and resumed.training:
            stepper.load_state_dict(resumed.training)
            self.state, self.score_threshold = RunState.from_dict(resumed.training["state"]), resumed.score_threshold
        self.table = data.train.for_training()
        train, start = config.train, (self.state.epoch, self.state.current.steps)
        self.plan = StepPlan(
            len(self.table), train.batch_size, config.seed, train.accumulate, team.rank, team.size, start
        )
        self.validator = Validator(stepper.network, config, data.val, team)
        self.faults = FaultWatch(self.table, config, stepper.dtype)
        self.saved_at = self.state.seconds

    @property
    def progress(self) -> float:
        """How far through the run it is, from 0 to 1."""
        train, state = self.config.train, self.state
        if train.minutes:
            return state.seconds / (60 * train.minutes)
        return (state.epoch + min(1.0, state.current.steps / self.plan.steps)) / (train.epochs or 1)

    def run(self, augment: Augment, workers: int) -> None:
        """Train until `self.state.results` is set, or raise Stopped with everything saved."""
        self.team.lead(lambda: write_logs(self.folder, self.state.history, afresh=True))
        cache_bytes = 0 if workers else 1e9 * self.config.data.cache_gb / self.team.size
        batches = TrainingBatches(self.table, augment, self.config.data.use_difficult, cache_bytes)
        on_gpu = self.stepper.device.type == "cuda"
        with catch_stops() as stop, open_loader(batches, self.plan, workers, on_gpu) as loader, progress_bars() as bars:
            try:
                while self.state.results is None:
                    self._train_epoch(loader, bars, stop)
                    self._end_epoch(bars, stop)
            except Stopped as stopped:
                self._save()
                message = f"Stopped and saved at step {self.state.step}. To go on:\n  {resume_command(self.folder)}"
                raise Stopped(stopped.number, message) from None

    def _train_epoch(self, loader: Iterator[Batch], bars: Progress, stop: StopRequest) -> None:
        train, state, totals = self.config.train, self.state, self.state.current
        task = bars.task_ids[0] if bars.task_ids else bars.add_task("", total=1, note="")
        while totals.steps < self.plan.steps and self.progress < 1:
            started = time.perf_counter()
            parts = [next(loader) for _ in range(train.accumulate)]
            totals.waiting += time.perf_counter() - started
            rate = rate_factor(train, state.step, self.progress)
            self._seed_step()
            result = self.stepper(parts, rate, self.progress)
            self.faults.note(parts, result.fault, state.step)
            seconds, signal_number = self._agree(time.perf_counter() - started, stop.number)

            state.step += 1
            state.seconds += seconds
            totals.steps += 1
            totals.seconds += seconds
            totals.lr = train.lr * rate
            if result.fault:
                totals.skipped += 1
            else:
                totals.class_loss += result.class_loss
                totals.box_loss += result.box_loss
            speed = totals.steps * train.batch_size / totals.seconds
            note = f"{speed:.0f} images/s  loss {result.class_loss + result.box_loss:.3f}"
            bars.update(task, description=f"epoch {state.epoch + 1}", completed=self.progress, note=note)
            if signal_number:
                raise Stopped(signal_number)
            if state.seconds - self.saved_at >= 60 * train.save_minutes:
                self._save()

    def _seed_step(self) -> None:
        """Some backbones drop paths at random. Seeding each step makes that resumable with no state to store."""
        seed = hash((self.config.seed, self.state.step, self.team.rank))
        torch.default_generator.manual_seed(seed)
        if self.stepper.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _agree(self, seconds: float, signal_number: int) -> tuple[float, int]:
        """The leader's clock and anyone's signal, so that all save, stop and finish at the same step."""
        if self.team.size == 1:
            return seconds, signal_number
        votes = torch.tensor([seconds * self.team.leads, signal_number, signal_number > 0], device=self.stepper.device)
        seconds, numbers, voters = self.team.sum(votes).tolist()
        return seconds, round(numbers / max(voters, 1))

    def _end_epoch(self, bars: Progress, stop: StopRequest) -> None:
        """Validate if it is due, then record and save. Being stopped part-way leaves the state as it was."""
        state, patience = self.state, self.config.train.patience
        final, validation = self.progress >= 1, None
        if final or self._validation_due():
            validation = self.validator(torch.float32 if final else self.stepper.dtype, bars, stop.check)
            if not final and patience and validation.scores.map <= state.best_map and state.since_best + 1 >= patience:
                console.print(f"Stopping early: no better mAP in {patience} validations.")
                final, validation = True, self.validator(torch.float32, bars, stop.check)
        row = self._row(validation)
        if validation:
            self.score_threshold, state.validated_at = validation.score_threshold, self.progress
            state.since_best += 1
            if validation.scores.map > state.best_map:
                state.best_map, state.since_best = validation.scores.map, 0
                self.team.lead(lambda: self._checkpoint().save(self.folder / BEST))
        state.epoch, state.current = state.epoch + 1, EpochTotals()
        state.history.append(row)
        if final and validation:
            # Before the save that marks the run finished, since only here are the detections at hand.
            found = validation.detections
            self.team.lead(lambda: write_analysis(self.folder, self.data.val, found, self.score_threshold))
            state.results = {
                **validation.scores.to_json(),
                "epochs": state.epoch,
                "train_minutes": state.seconds / 60,
                "score_threshold": validation.score_threshold,
                "images_in_train_and_val": self.data.shared_images,
            }
        self._save()
        self.team.lead(lambda: write_logs(self.folder, [row]))
        print_row(row, None if self.config.train.minutes else self.config.train.epochs)

    def _validation_due(self) -> bool:
        if every := self.config.eval.every:
            return (self.state.epoch + 1) % every == 0
        return int(self.progress * MAX_VALIDATIONS + 1e-9) > int(self.state.validated_at * MAX_VALIDATIONS + 1e-9)

    def _row(self, validation: Validation | None) -> Row:
        state, totals = self.state, self.state.current
        taken = totals.steps - totals.skipped or math.nan
        row: Row = {
            "epoch": state.epoch + 1,
            "step": state.step,
            "time": time.time(),
            "minutes": state.seconds / 60,
            "lr": totals.lr,
            "loss": (totals.class_loss + totals.box_loss) / taken,
            "class_loss": totals.class_loss / taken,
            "box_loss": totals.box_loss / taken,
            "images_per_second": totals.steps * self.config.train.batch_size / totals.seconds,
            "loader_wait": totals.waiting / totals.seconds,
            "skipped_steps": totals.skipped,
        }
        if validation:
            row["val_loss"] = validation.class_loss + validation.box_loss
            row["val_class_loss"], row["val_box_loss"] = validation.class_loss, validation.box_loss
            row["map"], row["metric"] = validation.scores.map, validation.scores.metric
        return {
            key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in row.items()
        }

    def _checkpoint(self) -> Checkpoint:
        network = self.stepper.network
        weights = {key: value.cpu() for key, value in network.state_dict().items()}
        return Checkpoint(
            self.config.model_dump(mode="json"),
            list(network.scheme.classes),
            weights,
            self.score_threshold,
            self.data.held_out,
        )

    def _save(self) -> None:
        self.faults.check_weights(self.stepper.weights, self.state.step)
        training = {"state": asdict(self.state), **self.stepper.state_dict()}
        self.team.lead(lambda: replace(self._checkpoint(), training=training).save(self.folder / LAST))
        self.saved_at = self.state.seconds
