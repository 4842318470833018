"""The training loop: steps, validation, logs and checkpoints."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress

from detect.checkpoint import Checkpoint
from detect.config import Config
from detect.data.augment import Augment
from detect.data.dataset import Dataset
from detect.data.loader import Batch, StepPlan, TrainingBatches, open_loader
from detect.engine.faults import STEPS_TO_LEARN, DeadRun, FaultWatch
from detect.engine.logs import Row, print_row, write_logs
from detect.engine.run_folder import resume_command
from detect.engine.schedule import rate_factor
from detect.engine.selection import is_no_better_than_chance, standard_error
from detect.engine.state import EpochTotals, RunState
from detect.engine.step import Stepper
from detect.engine.stopping import Stopped, StopRequest, catch_stops
from detect.engine.team import Team
from detect.engine.validation import Validation, Validator
from detect.overwriting import BEST, LAST
from detect.report.analysis import write_analysis
from detect.terminal import console, progress_bars

MAX_VALIDATIONS = 20  # unless eval.every says otherwise
# Epochs of a few images take less time than saving does, so one is saved only if this much has passed since the last.
MAX_SAVES, SECONDS_WORTH_A_SAVE = 20, 60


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
        self.saved_at, self.saved_progress = self.state.seconds, self.progress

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
            self.faults.note(parts, result, state.step)
            seconds, signal_number = self._agree(time.perf_counter() - started, stop.number)

            state.step += 1
            state.seconds += seconds
            totals.steps += 1
            totals.seconds += seconds
            totals.lr = train.lr * rate
            if result.fault:
                totals.skipped += 1
            else:
                state.first_loss = state.first_loss or result.class_loss + result.box_loss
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
        lost = set().union(*self.team.each(lambda: self.faults.named))
        self.faults.check_lost_images(sorted(lost))
        final, validation = self.progress >= 1, None
        if final or self._validation_due():
            validation = self.validator(torch.float32 if final else self.stepper.dtype, bars, stop.check)
            if not final and patience and validation.ap <= state.best_ap and state.since_best + 1 >= patience:
                console.print(f"Stopping early: no better AP in {patience} validations.")
                final, validation = True, self.validator(torch.float32, bars, stop.check)
        if validation and not final:
            self._stop_if_dead(validation)
        earlier = self._clearly_better_weights(validation, bars, stop) if final and validation else None

        row = self._row(validation)
        if validation:
            self.score_threshold, state.validated_at = validation.score_threshold, self.progress
            state.since_best += 1
            if not earlier and (final or validation.ap > state.best_ap):
                state.best_ap, state.best_epoch, state.since_best = validation.ap, state.epoch + 1, 0
                self.faults.check_weights(self.stepper.weights, state.step)
                self.team.lead(lambda: self._checkpoint().save(self.folder / BEST))
        state.epoch, state.current = state.epoch + 1, EpochTotals()
        state.history.append(row)
        state.lost_images = sorted(lost.union(state.lost_images))
        if final and validation:
            # Before the save that marks the run finished, since only here are the detections at hand.
            found, pixel_range = validation.detections, self.config.data.settled_pixel_range
            self.team.lead(lambda: write_analysis(self.folder, self.data.val, found, self.score_threshold, pixel_range))
            state.results = self._results(validation, earlier or validation)
        is_long_since = state.seconds - self.saved_at >= SECONDS_WORTH_A_SAVE
        if final or is_long_since or self._entered_new_part(self.saved_progress, MAX_SAVES):
            self._save()
        self.team.lead(lambda: write_logs(self.folder, [row]))
        print_row(row, None if self.config.train.minutes else self.config.train.epochs)

    def _stop_if_dead(self, validation: Validation) -> None:
        """A slow start is no reason to stop, unless the rate explains it."""
        state, found = self.state, validation.detections
        if state.step < STEPS_TO_LEARN or not self.faults.rate_is_too_high(state):
            return
        if self.team.lead(lambda: is_no_better_than_chance(self.data.val, found)):
            cause = self.faults.why_nothing_was_learnt(state)
            raise DeadRun(f"The run is dead: at step {state.step} it scores what chance gives.\n{cause}")

    def _clearly_better_weights(self, final: Validation, bars: Progress, stop: StopRequest) -> Validation | None:
        """The float32 validation of best.pt, if it beats the `final` one by more than the noise in the score.

        The highest of many noisy scores is mostly luck, and the final weights have had the whole schedule.
        """
        bar, path = final.ap + standard_error(self.data.val), self.folder / BEST
        if self.state.best_ap <= bar or not self.team.lead(path.exists):
            return None
        network = self.stepper.network
        final_weights = {key: value.clone() for key, value in network.state_dict().items()}
        network.load_state_dict(self.team.lead(lambda: Checkpoint.load(path).model))
        try:
            earlier = self.validator(torch.float32, bars, stop.check)
        finally:
            network.load_state_dict(final_weights)
        return earlier if earlier.ap > bar else None

    def _results(self, final: Validation, best: Validation) -> dict[str, Any]:
        """The content of results.json, from the validations of the final weights and of those in best.pt."""
        state = self.state
        results = {
            **replace(final.scores, images_in_train_and_val=self.data.shared_images).to_json(),
            "ap": final.ap,
            "epochs": state.epoch,
            "train_minutes": state.seconds / 60,
            "score_threshold": final.score_threshold,
            "best": {"epoch": state.best_epoch, "map": best.scores.map, "ap": best.ap},
            "lost_images": state.lost_images,
        }
        if self.team.lead(lambda: is_no_better_than_chance(self.data.val, best.detections)):
            results["learnt_nothing"] = {"cause": self.faults.why_nothing_was_learnt(state)}
        return results

    def _validation_due(self) -> bool:
        if every := self.config.eval.every:
            return (self.state.epoch + 1) % every == 0
        return self._entered_new_part(self.state.validated_at, MAX_VALIDATIONS)

    def _entered_new_part(self, earlier_progress: float, parts: int) -> bool:
        """Whether the run has moved into another of its `parts` equal parts."""
        return int(self.progress * parts + 1e-9) > int(earlier_progress * parts + 1e-9)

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
            row["ap"] = validation.ap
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
            self.data.record.held_out,
            self.data.record.hashes(),
        )

    def _save(self) -> None:
        self.faults.check_weights(self.stepper.weights, self.state.step)
        training = {"state": asdict(self.state), **self.stepper.state_dict()}
        self.team.lead(lambda: replace(self._checkpoint(), training=training).save(self.folder / LAST))
        self.saved_at, self.saved_progress = self.state.seconds, self.progress
