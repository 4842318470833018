"""CUDA graphs. A small network keeps a GPU waiting while Python launches its kernels, and a graph is one launch."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

EAGER_CALLS = 3  # Recording takes several calls' time, so inputs of a shape must come this often first.
MOST_GRAPHS = 4  # Each keeps its memory, so those of earlier shapes are dropped.


class Graph:
    """The kernels of `function(*inputs)`, recorded without being run. `pool` is another graph's memory, to share."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor], pool: Any = None) -> None:
        self.inputs, self.graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
        # Weights that autocast has cast already would be recorded as they are now, for good.
        torch.clear_autocast_cache()
        # Other threads, such as the one that pins batches, may go on calling CUDA.
        with torch.cuda.graph(self.graph, pool, _side_stream(inputs[0].device), capture_error_mode="thread_local"):
            self.outputs = function(*self.inputs)
        torch.clear_autocast_cache()

    def __call__(self, *inputs: Tensor) -> Any:
        """The function's result, which the next call overwrites."""
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return self.outputs


class Replayed:
    """`function` of tensors, which becomes a graph once CUDA tensors of the same shapes have come a few times.

    Args:
        function: reads nothing that changes, but for its inputs and tensors that are updated in place.
        record: (function, inputs) -> what stands in for it, or None if nothing can. By default, a `Graph`.
    """

    def __init__(self, function: Callable[..., Any], record: Callable[..., Any] | None = None) -> None:
        self.function, self.record = function, record or _record
        self.graphs: dict[tuple[torch.Size, ...], Any] = {}
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()

    def __call__(self, *inputs: Tensor) -> Any:
        if not inputs[0].is_cuda:
            return self.function(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        if self._calls[shapes] == EAGER_CALLS + 1:
            if len(self.graphs) >= MOST_GRAPHS:
                del self.graphs[next(iter(self.graphs))]
            self.graphs[shapes] = self.record(self.function, inputs)
        return (self.graphs.get(shapes) or self.function)(*inputs)


def can_record(work: Callable[[], Any], device: torch.device) -> bool:
    """Run `work` as it would be recorded, and say whether it can be. One that waits for the GPU cannot."""
    stream, mode = _side_stream(device), torch.cuda.get_sync_debug_mode()
    stream.wait_stream(torch.cuda.current_stream(device))
    with warnings.catch_warnings(), torch.cuda.stream(stream), torch.random.fork_rng([device]):
        warnings.simplefilter("ignore")  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            stream.synchronize()
    return True


def _record(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Graph | None:
    return Graph(function, inputs) if can_record(lambda: function(*inputs), inputs[0].device) else None


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded."""
    return torch.cuda.Stream(device)
