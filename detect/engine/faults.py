"""What goes wrong in mid-run, said in words that name the cause."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from detect.config import Config
from detect.data.dataset import most_lost_images
from detect.data.loader import Batch
from detect.data.table import AnnotationTable
from detect.engine.state import RunState
from detect.engine.step import StepResult
from detect.errors import DetectError
from detect.terminal import console

MAX_SKIPPED_IN_A_ROW = 20  # leaves float16's loss scale room to settle
MAX_STALLED_IN_A_ROW = 20
STEPS_TO_LEARN = 100  # A shorter run may be a trial, of which nothing is expected.
_STALLED = 1e-3  # A gradient's norm under this share of the loss leads nowhere.
_WILD_RATES = {"adamw": 0.05, "muon": 0.05, "sgd": 1.0}
_DIVERGED = 5  # times the first step's loss


class DeadRun(DetectError):
    """A run that has stopped learning for good, which resuming cannot mend."""


class FaultWatch:
    """Names unreadable images once each, and stops a run that has gone wrong for good."""

    def __init__(self, table: AnnotationTable, config: Config, dtype: torch.dtype) -> None:
        self.table, self.config, self.dtype = table, config, dtype
        self.named: set[str] = set()
        self.in_a_row = self.stalled = 0

    def note(self, parts: list[Batch], result: StepResult, step: int) -> None:
        for reason in {reason for part in parts for reason in part.unreadable} - self.named:
            self.named.add(reason)
            console.print(f"Skipped a training image. {reason}")
        fault, loss = result.fault, result.class_loss + result.box_loss
        self.stalled = self.stalled + 1 if result.grad_norm < _STALLED * loss and result.box_loss > 0 else 0
        if self.stalled >= MAX_STALLED_IN_A_ROW:
            raise DeadRun(
                f"The run is dead: by step {step + 1} the loss was stuck at {loss:.3f}, with no gradient left to lower "
                f"it.\n{self._cause(None)}"
            )
        self.in_a_row = self.in_a_row + 1 if fault else 0
        if self.in_a_row >= MAX_SKIPPED_IN_A_ROW:
            names = [self.table.path(index).name for part in parts for index in part.indices]
            raise DetectError(
                f"The {fault} was not finite in {self.in_a_row} steps in a row, up to step {step + 1}. "
                "Those steps were skipped, and no checkpoint holds them.\n"
                f"The last step's images: {', '.join(names[:16])}{' ...' * (len(names) > 16)}\n{self._cause(fault)}"
            )

    def check_lost_images(self, reasons: list[str]) -> None:
        """Stop if so many training images have been skipped that the run is not the one that was asked for."""
        if len(reasons) > most_lost_images(len(self.table)):
            raise DetectError(
                f"{len(reasons):,} of the {len(self.table):,} training images cannot be read any more, such as "
                f"{reasons[0]}\nPut them back, or check the disk that they are on."
            )

    def rate_is_too_high(self, state: RunState) -> bool:
        """Whether the run shows signs of that, or its rate is one at which no network trains."""
        losses = [row["loss"] for row in state.history if row["loss"] is not None]
        diverged = bool(state.first_loss and losses and max(losses) > _DIVERGED * state.first_loss)
        return diverged or self.stalled > 0 or self.config.train.lr >= _WILD_RATES[self.config.train.optimizer]

    def why_nothing_was_learnt(self, state: RunState) -> str | None:
        """The likely cause, for a run that is no better than chance; or None if it was only a trial."""
        losses = [row["loss"] for row in state.history if row["loss"] is not None]
        if self.rate_is_too_high(state) or not losses:
            return self._cause(None)
        if state.step < STEPS_TO_LEARN:
            return None
        return (
            f"The loss went from {losses[0]:.3g} to {losses[-1]:.3g} in {state.step:,} steps at a train.lr of "
            f"{self.config.train.lr:g}. If it hardly fell, the rate is far too low or too high, or the run too short. "
            "Otherwise see with `detect check` that the boxes sit on their objects, and that train and val are alike."
        )

    def check_weights(self, weights: list[Tensor], step: int) -> None:
        """A finite gradient times a wild rate can still overflow, and that must not be saved."""
        if not math.isfinite(nn.utils.get_total_norm([weight.detach() for weight in weights], math.inf)):
            raise DetectError(f"The weights were not finite by step {step}, so were not saved.\n{self._cause(None)}")

    def _cause(self, fault: str | None) -> str:
        cause = (
            f"The likely cause is too high a learning rate: train.lr is {self.config.train.lr:g}; try a tenth of it."
        )
        if fault == "box loss":
            cause += f" Or lower loss.box_weight from {self.config.loss.box_weight:g}."
        if self.dtype == torch.float16:
            cause += " Some backbones overflow float16: try train.precision=float32."
        return cause


@contextmanager
def explain_memory(config: Config) -> Iterator[None]:
    """Turn running out of memory into the keys to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(
            words in str(error) for words in ("out of memory", "allocate memory")
        ):
            raise
        raise DetectError(
            f"Out of memory. In training, raise train.accumulate from {config.train.accumulate}, which takes the same "
            f"step in smaller parts. Or lower train.batch_size ({config.train.batch_size}), "
            f"eval.batch_size ({config.eval.batch_size}) or data.image_size ({config.data.image_size})."
        ) from error
