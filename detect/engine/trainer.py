"""The training loop: steps, validation, logs and checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from rich.progress import Progress

from detect.config.schema import TrainConfig
from detect.engine.checkpointer import Checkpointer
from detect.engine.feed import StepFeed
from detect.engine.guards import STEPS_TO_LEARN, DeadRun, DeadRunGuard, LostImageGuard, NonFiniteGuard
from detect.engine.one_off import OneOffTime
from detect.engine.selection import is_no_better_than_chance, standard_error
from detect.engine.step import StepResult, TrainStep
from detect.engine.token_cache import TokenCache
from detect.engine.validation import Validation, Validator
from detect.loading.loader import Batch, StepSampler, TrainingBatches, open_loader
from detect.loading.plan import MAX_VALIDATIONS
from detect.loading.progressive import ProgressiveResizing
from detect.optim.schedule import rate_factor
from detect.runs.analysis import write_analysis
from detect.runs.folder import resume_command
from detect.runs.logs import Row, epoch_row, loss_columns, print_row, write_logs
from detect.runs.state import EpochTotals, RunState
from detect.utils.stopping import Stopped, StopRequest, catch_stops
from detect.utils.terminal import console, progress_bars

# An epoch of a few images takes less time than saving does. So an epoch's end is saved only this many times a run, or
# when this much training would be lost.
MAX_SAVES, SECONDS_WORTH_A_SAVE = 20, 60

Validate = Callable[[torch.dtype], Validation]


@dataclass
class Trainer:
    """Runs built parts to the end of their schedule, from the start or from a resumed `state`.

    Args:
        step: takes one optimiser step.
        batches, sampler, resizing: the training images, which of them each step draws, and at what size.
        validator: scores the network.
        checkpointer: saves it, and says where the run's files go.
        settings: the length, the schedule and when to save.
        validate_every: in epochs; None for at most `MAX_VALIDATIONS` times.
        workers: the loader's processes.
        on_epoch: called in the primary process with each row of metrics.jsonl.
        tokens: stands in for a frozen ViT.
    """

    step: TrainStep
    batches: TrainingBatches
    sampler: StepSampler
    resizing: ProgressiveResizing
    validator: Validator
    checkpointer: Checkpointer
    settings: TrainConfig
    validate_every: int | None = None
    workers: int = 0
    on_epoch: Callable[[Row], Any] | None = None
    state: RunState = field(default_factory=RunState)
    tokens: TokenCache | None = None

    def __post_init__(self) -> None:
        self.distributed, self.folder = self.step.distributed, self.checkpointer.folder
        self.non_finite = NonFiniteGuard(self.settings.lr, self.step.dtype)
        self.dead_run = DeadRunGuard(self.settings.lr, self.settings.optimizer)
        self.lost_images = LostImageGuard(self.sampler.images)
        self.saved_seconds, self.saved_progress = self.state.seconds, self.progress
        self.one_off = OneOffTime()

    @property
    def progress(self) -> float:
        """How far through the run it is, from 0 to 1."""
        return self._progress_at(self.state.epoch, self.state.current.steps)

    def run(self) -> dict[str, Any]:
        """Train to the end and return the content of results.json; or raise Stopped, with everything saved."""
        state = self.state
        self.distributed.run_on_primary(lambda: write_logs(self.folder, state.history, afresh=True))
        sampler = replace(
            self.sampler,
            start=(state.epoch, state.current.steps),
            size_at=lambda epoch, step: self.resizing.size_at(self._progress_at(epoch, step)),
        )
        loading = open_loader(self.batches, sampler, self.workers, pin=self.step.device.type == "cuda")
        with catch_stops() as stop, loading as loader, progress_bars() as bars:
            feed = StepFeed(loader, sampler.parts, self.step.replicas.spare_thread)
            try:
                while state.results is None:
                    with self.step.replicas.running():
                        self._train_epoch(feed, bars, stop)
                    self._end_epoch(lambda dtype: self.validator(dtype, bars, stop.check))
            except Stopped as stopped:
                self._save()
                message = f"Stopped and saved at step {state.step}. To go on:\n  {resume_command(self.folder)}"
                raise Stopped(stopped.number, message) from None
            finally:
                feed.close()
        return state.results

    def _progress_at(self, epoch: int, step: int) -> float:
        """The progress at a step that the loader is about to draw. A timed run knows only its present one."""
        if self.settings.minutes:
            return self.state.seconds / (60 * self.settings.minutes)
        return (epoch + min(1.0, step / self.sampler.steps)) / (self.settings.epochs or 1)

    def _train_epoch(self, feed: StepFeed, bars: Progress, stop: StopRequest) -> None:
        settings, state, totals = self.settings, self.state, self.state.current
        task = bars.task_ids[0] if bars.task_ids else bars.add_task("", total=1, note="")
        self.one_off = OneOffTime()
        if self.tokens:
            self.tokens.seconds = 0
        while totals.steps < self.sampler.steps and self.progress < 1:
            started = time.perf_counter()
            parts = feed.take()
            waited = time.perf_counter() - started
            totals.waiting += waited
            rate = rate_factor(settings, state.step, self.progress)
            self._seed_step()
            result = self.step(self._with_tokens(parts), rate, feed.load_ahead)
            self._check_step(parts, result)
            seconds, signal_number = self._agree(time.perf_counter() - started, stop.number)
            state.add_step(None if result.non_finite else result.losses, seconds, settings.lr * rate)
            self.one_off.note_step(
                seconds - waited, self.tokens.seconds / len(self.step.replicas) if self.tokens else 0
            )

            speed = totals.steps * settings.batch_size / totals.seconds
            note = f"{speed:.0f} images/s  loss {sum(result.losses.values()):.3f}"
            bars.update(task, description=f"epoch {state.epoch + 1}", completed=self.progress, note=note)
            if signal_number:
                raise Stopped(signal_number)
            if state.seconds - self.saved_seconds >= 60 * settings.save_minutes:
                self._save()

    def _with_tokens(self, parts: list[Batch]) -> list[Batch]:
        if not (tokens := self.tokens):
            return parts

        def add(module: Any, part: Batch) -> Batch:
            return tokens.add_to(part, getattr(module, "module", module).backbone)  # DDP wraps the network.

        return self.step.replicas.map(add, parts)

    def _seed_step(self) -> None:
        """Some backbones drop paths at random. Seeding each step makes that resumable with no state to store."""
        seed = hash((self.sampler.seed, self.state.step, self.distributed.rank))
        torch.default_generator.manual_seed(seed)
        if self.step.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _check_step(self, parts: list[Batch], result: StepResult) -> None:
        names = (self.batches.table.path(index).name for part in parts for index in part.indices)
        self.lost_images.note_step(reason for part in parts for reason in part.unreadable)
        self.non_finite.note_step(result, self.state.step + 1, names)
        self.dead_run.note_step(result, self.state.step + 1)

    def _agree(self, seconds: float, signal_number: int) -> tuple[float, int]:
        """The primary's clock and any process's signal, so that all save, stop and finish at the same step."""
        if self.distributed.world_size == 1:
            return seconds, signal_number
        own = [seconds if self.distributed.is_primary else 0.0, signal_number, signal_number > 0]
        seconds, numbers, signalled = self.distributed.all_reduce(torch.tensor(own, device=self.step.device)).tolist()
        return seconds, round(numbers / max(signalled, 1))

    def _end_epoch(self, validate: Validate) -> None:
        """Validate if it is due, then record and save. Being stopped part-way leaves the state as it was."""
        state = self.state
        lost_images = set().union(*self.distributed.all_gather(lambda: self.lost_images.reasons))
        self.lost_images.check(lost_images)
        validation, is_final = self._validate_if_due(validate)
        earlier = self._clearly_better_weights(validation, validate) if validation and is_final else None

        row = epoch_row(state, self.settings.batch_size)
        if validation:
            row |= validation_columns(validation)
            self.checkpointer.set_score_threshold(validation.score_threshold)
            state.validated_at = self.progress
            state.since_best += 1
            if not earlier and (is_final or validation.ap > state.best_ap):
                state.best_ap, state.best_epoch, state.since_best = validation.ap, state.epoch + 1, 0
                self.non_finite.check_weights(self.step.weights, state.step)
                self.checkpointer.save_best()
        seconds_left = 0 if is_final else self._training_left()
        state.epoch, state.current = state.epoch + 1, EpochTotals()
        state.history.append(row)
        state.lost_images = sorted(lost_images.union(state.lost_images))
        if validation and is_final:
            state.results = self._finish(validation, earlier or validation)

        is_long_since = state.seconds - self.saved_seconds >= SECONDS_WORTH_A_SAVE
        if is_final or is_long_since or self._entered_new_part(self.saved_progress, MAX_SAVES):
            self._save()
        self.distributed.run_on_primary(lambda: write_logs(self.folder, [row]))
        print_row(row, None if self.settings.minutes else self.settings.epochs, seconds_left)
        if self.on_epoch and self.distributed.is_primary:
            self.on_epoch(dict(row))

    def _training_left(self) -> float:
        """Seconds, as an epoch ends. The images may still grow, so the pace is taken by the pixel."""
        state, epochs = self.state, self.settings.epochs or 1
        if self.settings.minutes:
            return 60 * self.settings.minutes - state.seconds
        recurring = state.current.seconds - self.one_off.seconds
        pace = recurring / self.resizing.mean_pixels(state.epoch / epochs, self.progress)
        return pace * self.resizing.mean_pixels(self.progress, 1) * (epochs - state.epoch - 1)

    def _validate_if_due(self, validate: Validate) -> tuple[Validation | None, bool]:
        """The epoch's validation, if it has one, and whether the run ends here. The last is always in float32."""
        state, patience = self.state, self.settings.patience
        if self.progress >= 1:
            return validate(torch.float32), True
        if self.validate_every:
            is_due = (state.epoch + 1) % self.validate_every == 0
        else:
            is_due = self._entered_new_part(state.validated_at, MAX_VALIDATIONS)
        if not is_due:
            return None, False
        validation = validate(self.step.dtype)
        if patience and validation.ap <= state.best_ap and state.since_best + 1 >= patience:
            console.print(f"Stopping early: no better AP in {patience} validations.")
            return validate(torch.float32), True
        # A slow start is no reason to stop, unless the rate explains it.
        if state.step >= STEPS_TO_LEARN and self.dead_run.rate_is_too_high(state) and self._is_chance(validation):
            cause = self.dead_run.why_nothing_was_learnt(state)
            raise DeadRun(f"The run is dead: at step {state.step} it scores what chance gives.\n{cause}")
        return validation, False

    def _entered_new_part(self, earlier_progress: float, parts: int) -> bool:
        """Whether the run has moved into another of its `parts` equal parts."""
        return int(self.progress * parts + 1e-9) > int(earlier_progress * parts + 1e-9)

    def _is_chance(self, validation: Validation) -> bool:
        truth = self.validator.truth
        return self.distributed.run_on_primary(lambda: is_no_better_than_chance(truth, validation.detections))

    def _clearly_better_weights(self, final: Validation, validate: Validate) -> Validation | None:
        """The float32 validation of best.pt, if it beats the `final` one by more than the noise in the score.

        The highest of many noisy scores is mostly luck, and the final weights have had the whole schedule.
        """
        bar = final.ap + standard_error(self.validator.truth)
        if self.state.best_ap <= bar or not self.checkpointer.has_best():
            return None
        with self.checkpointer.best_weights_loaded():
            earlier = validate(torch.float32)
        return earlier if earlier.ap > bar else None

    def _finish(self, final: Validation, best: Validation) -> dict[str, Any]:
        """Write analysis.json and make the results, from the validations of the final weights and of best.pt's."""
        state, truth, pixel_range = self.state, self.validator.truth, self.validator.resize.pixel_range
        self.distributed.run_on_primary(
            lambda: write_analysis(self.folder, truth, final.detections, final.score_threshold, pixel_range)
        )
        results = {
            **final.scores.to_json(),
            "ap": final.ap,
            "epochs": state.epoch,
            "train_minutes": state.seconds / 60,
            "score_threshold": final.score_threshold,
            "best": {"epoch": state.best_epoch, "map": best.scores.map, "ap": best.ap},
            "lost_images": state.lost_images,
        }
        if self._is_chance(best):
            results["learnt_nothing"] = {"cause": self.dead_run.why_nothing_was_learnt(state)}
        return results

    def _save(self) -> None:
        self.non_finite.check_weights(self.step.weights, self.state.step)
        self.checkpointer.save_last(self.state)
        self.saved_seconds, self.saved_progress = self.state.seconds, self.progress


def validation_columns(validation: Validation) -> Row:
    """What a validation adds to its epoch's row."""
    losses = loss_columns(validation.losses, prefix="val_")
    return losses | {"map": validation.scores.map, "metric": validation.scores.metric, "ap": validation.ap}
