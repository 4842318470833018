"""What goes wrong in mid-run, said in words that name the cause."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from detect.config import Config
from detect.data.loader import Batch
from detect.data.table import AnnotationTable
from detect.errors import DetectError

MAX_SKIPPED_IN_A_ROW = 20  # leaves float16's loss scale room to settle


class FaultWatch:
    """Names unreadable images once each, and stops a run whose steps stay non-finite."""

    def __init__(self, table: AnnotationTable, config: Config, dtype: torch.dtype) -> None:
        self.table, self.config, self.dtype = table, config, dtype
        self.named: set[str] = set()
        self.in_a_row = 0

    def note(self, parts: list[Batch], fault: str | None, step: int) -> None:
        for reason in {reason for part in parts for reason in part.unreadable} - self.named:
            self.named.add(reason)
            print(f"Skipped a training image. {reason}")  # not the console, which only the leader has
        self.in_a_row = self.in_a_row + 1 if fault else 0
        if self.in_a_row >= MAX_SKIPPED_IN_A_ROW:
            names = [self.table.path(index).name for part in parts for index in part.indices]
            raise DetectError(
                f"The {fault} was not finite in {self.in_a_row} steps in a row, up to step {step + 1}. "
                "Those steps were skipped, and no checkpoint holds them.\n"
                f"The last step's images: {', '.join(names[:16])}{' ...' * (len(names) > 16)}\n{self._cause(fault)}"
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
