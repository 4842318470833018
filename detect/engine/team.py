"""The processes of one run, as torchrun starts them. Alone, each call here does the obvious thing."""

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
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that downloads, writes and prints."""
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Every process's result of `work()`. If one fails or is stopped, all are, so none is left waiting."""
        if self.size == 1:
            return [work()]
        outcome: Any
        try:
            outcome = work()
        except (DetectError, OSError, KeyboardInterrupt) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                outcome.raised_by_all = True  # type: ignore[attr-defined]
                raise outcome
        return outcomes

    def lead(self, work: Callable[[], Result]) -> Result:
        """The result of `work()`, run by the leader alone while the others wait."""
        return self.each(work if self.leads else lambda: None)[0]  # type: ignore[return-value]

    def leader_first(self, work: Callable[[], Result]) -> Result:
        """This process's own `work()`, once the leader's has filled any cache."""
        results: list[Result] = []
        self.lead(lambda: results.append(work()))
        self.each(lambda: None if self.leads else results.append(work()))
        return results[0]

    def share_buffers(self, module: nn.Module) -> None:
        """Give all the leader's batch-norm statistics, which are the ones that are saved."""
        if self.size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)


@contextmanager
def join_team(device: torch.device) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    if device.type == "mps":
        raise DetectError("Several processes cannot share device mps. Start one, or set device=cpu.")
    ours = not dist.is_initialized()
    if ours:
        # The others may wait this long while the leader downloads a data set.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    # After an error the others may be waiting in an all-reduce, and under NCCL leaving the group would wait for them
    # for ever, before the message is printed. So it is left only where all leave together. Otherwise this process
    # ends, and torchrun ends the rest.
    together = False
    try:
        yield Team(dist.get_rank(), dist.get_world_size())
        together = True
    except BaseException as error:
        together = getattr(error, "raised_by_all", False)
        raise
    finally:
        if ours and together:
            dist.destroy_process_group()
