"""Guards that stop a run which has gone wrong, in words that name the cause."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from detect.config import Config
from detect.data.split_checks import most_lost_images
from detect.engine.step import StepResult
from detect.errors import DetectError
from detect.runs.state import RunState
from detect.utils.terminal import console
from detect.utils.text import first_few

MAX_SKIPPED_IN_A_ROW = 20  # leaves float16's loss scale room to settle
MAX_STALLED_IN_A_ROW = 20
STEPS_TO_LEARN = 100  # A shorter run may be a trial, of which nothing is expected.
_STALLED = 1e-3  # A gradient's norm under this share of the loss leads nowhere.
_WILD_RATES = {"adamw": 0.05, "muon": 0.05, "sgd": 1.0}
_DIVERGED = 5  # times the first step's loss


class DeadRun(DetectError):
    """A run that has stopped learning for good, which resuming cannot mend."""


@dataclass
class NonFiniteGuard:
    """Stops a run whose steps stay non-finite, and keeps non-finite weights out of checkpoints."""

    lr: float
    dtype: torch.dtype
    skipped_in_a_row: int = 0

    def note_step(self, result: StepResult, step: int, image_names: Iterable[str]) -> None:
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if result.non_finite else 0
        if self.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            advice = self._advice() + (" Or lower loss.box_weight." if result.non_finite == "box loss" else "")
            raise DetectError(
                f"The {result.non_finite} was not finite in {self.skipped_in_a_row} steps in a row, up to step {step}. "
                "Those steps were skipped, and no checkpoint holds them.\n"
                f"The last step's images: {first_few(list(image_names), 16)}\n{advice}"
            )

    def check_weights(self, weights: list[Tensor], step: int) -> None:
        """A finite gradient times a wild rate can still overflow, and that must not be saved."""
        if not math.isfinite(nn.utils.get_total_norm([weight.detach() for weight in weights], math.inf)):
            raise DetectError(f"The weights were not finite by step {step}, so were not saved.\n{self._advice()}")

    def _advice(self) -> str:
        if self.dtype == torch.float16:
            return f"{_lower_the_rate(self.lr)} Some backbones overflow float16: try train.precision=float32."
        return _lower_the_rate(self.lr)


@dataclass
class DeadRunGuard:
    """Stops a run whose gradient has vanished, and explains one that scores no better than chance."""

    lr: float
    optimizer: str
    stalled_in_a_row: int = 0

    def note_step(self, result: StepResult, step: int) -> None:
        loss = sum(result.losses.values())
        is_stalled = result.grad_norm < _STALLED * loss
        self.stalled_in_a_row = self.stalled_in_a_row + 1 if is_stalled else 0
        if self.stalled_in_a_row >= MAX_STALLED_IN_A_ROW:
            raise DeadRun(
                f"The run is dead: by step {step} the loss was stuck at {loss:.3f}, with no gradient left to lower "
                f"it.\n{_lower_the_rate(self.lr)}"
            )

    def rate_is_too_high(self, state: RunState) -> bool:
        """Whether the run shows signs of that, or its rate is one at which no network trains."""
        losses = state.epoch_losses()
        diverged = bool(state.first_loss and losses and max(losses) > _DIVERGED * state.first_loss)
        return diverged or self.stalled_in_a_row > 0 or self.lr >= _WILD_RATES[self.optimizer]

    def why_nothing_was_learnt(self, state: RunState) -> str | None:
        """The likely cause, for a run that is no better than chance; or None if it was only a trial."""
        losses = state.epoch_losses()
        if self.rate_is_too_high(state) or not losses:
            return _lower_the_rate(self.lr)
        if state.step < STEPS_TO_LEARN:
            return None
        return (
            f"The loss went from {losses[0]:.3g} to {losses[-1]:.3g} in {state.step:,} steps at a train.lr of "
            f"{self.lr:g}. If it hardly fell, the rate is far too low or too high, or the run too short. "
            "Otherwise see with `detect check` that the boxes sit on their objects, and that train and val are alike."
        )


class LostImageGuard:
    """Names each of a run's `images` that cannot be read any more, and stops the run if many cannot."""

    def __init__(self, images: int) -> None:
        self.images = images
        self.reasons: set[str] = set()  # a line for each image that this process has skipped

    def note_step(self, reasons: Iterable[str]) -> None:
        for reason in set(reasons) - self.reasons:
            self.reasons.add(reason)
            console.print(f"Skipped a training image. {reason}")

    def check(self, reasons: set[str]) -> None:
        """Raise DetectError if all the processes' `reasons` are too many."""
        if len(reasons) > most_lost_images(self.images):
            raise DetectError(
                f"{len(reasons):,} of the {self.images:,} training images cannot be read any more, such as "
                f"{min(reasons)}\nPut them back, or check the disk that they are on."
            )


@contextmanager
def explain_memory(config: Config) -> Iterator[None]:
    """Turn running out of memory into the keys to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        says_so = "out of memory" in str(error) or "allocate memory" in str(error)
        if not isinstance(error, MemoryError) and not says_so:
            raise
        raise DetectError(
            f"Out of memory. In training, raise train.accumulate from {config.train.accumulate}, which takes the same "
            f"step in smaller parts. Or lower train.batch_size ({config.train.batch_size}), "
            "eval.batch_size, data.image_size or augment.crop."
        ) from error


def _lower_the_rate(lr: float) -> str:
    return f"The likely cause is too high a learning rate: train.lr is {lr:g}; try a tenth of it."
