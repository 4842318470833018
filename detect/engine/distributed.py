"""Training in several processes, as torchrun starts them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from detect.errors import DetectError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Distributed:
    """This process's place among those of a run. With a `world_size` of 1, every method works without communicating."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_primary(self) -> bool:
        """Whether this is the one process that downloads, writes and prints."""
        return self.rank == 0

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum `values` over all processes, in place."""
        if self.world_size > 1:
            dist.all_reduce(values)
        return values

    def all_gather(self, work: Callable[[], Result]) -> list[Result]:
        """Every process's result of `work()`. If one fails or is stopped, all raise, so that none is left waiting."""
        if self.world_size == 1:
            return [work()]
        outcome: Any
        try:
            outcome = work()
        except (DetectError, OSError, KeyboardInterrupt) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.world_size
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                outcome.raised_by_all = True  # type: ignore[attr-defined]
                raise outcome
        return outcomes

    def run_on_primary(self, work: Callable[[], Result]) -> Result:
        """Run `work` in the primary process while the others wait. All get its result."""
        return self.all_gather(work if self.is_primary else lambda: None)[0]  # type: ignore[return-value]

    def run_primary_first(self, work: Callable[[], Result]) -> Result:
        """Run `work` in every process, but in the primary first, so that it alone fills any download cache."""
        results: list[Result] = []
        self.run_on_primary(lambda: results.append(work()))
        self.all_gather(lambda: None if self.is_primary else results.append(work()))
        return results[0]

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Give every process the primary's batch-norm statistics, which are the ones that are saved."""
        if self.world_size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)


@contextmanager
def init_distributed(device: torch.device) -> Iterator[Distributed]:
    """Join the process group that torchrun describes, if there is one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Distributed()
        return
    if device.type == "mps":
        raise DetectError("Several processes cannot share device mps. Start one, or set device=cpu.")
    started_here = not dist.is_initialized()
    if started_here:
        # The others may wait this long while the primary downloads a data set.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    # After an error the others may be waiting in an all-reduce, and under NCCL leaving the group would wait for them
    # for ever, before the message is printed. So it is left only where all leave together. Otherwise this process
    # ends, and torchrun ends the rest.
    together = False
    try:
        yield Distributed(dist.get_rank(), dist.get_world_size())
        together = True
    except BaseException as error:
        together = getattr(error, "raised_by_all", False)
        raise
    finally:
        if started_here and together:
            dist.destroy_process_group()
