"""A network's forward and backward passes as two CUDA graphs. The criterion's shapes vary, so it runs between them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from detect.cuda_graphs import Graph, Replayed, can_record
from detect.modeling.network import Network

# A graph holds its memory through validation too. A step that needs more than this share of the GPU's is not waiting
# for launches anyway.
MOST_MEMORY = 1 / 4

Outputs = dict[str, Tensor]


class GraphedNetwork:
    """Stands in for a `network` on a GPU in training: its outputs, and the gradients that they leave on `weights`."""

    def __init__(self, network: Network, weights: list[Tensor]) -> None:
        self.network, self.weights = network, weights
        self.replayed = Replayed(network, self._record)
        self._totals: list[Tensor] = []  # what the weights' gradients are added up in

    def __call__(self, images: Tensor, tokens: None = None) -> Outputs:
        return self.replayed(images)

    def _record(self, network: Network, inputs: Sequence[Tensor]) -> Callable[[Tensor], Outputs] | None:
        for shapes in [shapes for shapes in self.replayed.graphs if shapes[0][2:] != inputs[0].shape[2:]]:
            del self.replayed.graphs[shapes]  # The images only ever grow.
        if not self._is_fit(inputs[0]):
            return None
        self._totals = self._totals or [torch.zeros_like(weight) for weight in self.weights]
        forward = Graph(network, inputs)
        outputs = list(forward.outputs.values())
        backward = Graph(
            lambda *upstream: torch._foreach_add_(self._totals, self._gradients(outputs, upstream)),
            [output.detach() for output in outputs],
            forward.graph.pool(),
        )
        forward.outputs = {name: output.detach() for name, output in forward.outputs.items()}

        def add_gradients(*upstream: Tensor) -> None:
            self._lend_totals()
            backward(*upstream)

        def run(images: Tensor) -> Outputs:
            found = _Replay.apply(torch.empty(0, requires_grad=True), forward(images), add_gradients)
            return dict(zip(forward.outputs, found, strict=True))

        return run

    def _is_fit(self, images: Tensor) -> bool:
        """Try both passes, leaving no trace in batch norm's statistics."""
        device, buffers = images.device, list(self.network.buffers())
        before, held = [buffer.clone() for buffer in buffers], [torch.cuda.memory_allocated(device)]

        def both_passes() -> None:
            outputs = list(self.network(images).values())
            held.append(torch.cuda.memory_allocated(device))
            self._gradients(outputs, [torch.zeros_like(output) for output in outputs])

        is_fit = can_record(both_passes, device)
        torch._foreach_copy_(buffers, before)
        return is_fit and held[1] - held[0] < MOST_MEMORY * torch.cuda.get_device_properties(device).total_memory

    def _gradients(self, outputs: list[Tensor], upstream: Sequence[Tensor]) -> tuple[Tensor, ...]:
        with torch.autocast("cuda", enabled=False):
            return torch.autograd.grad(outputs, self.weights, upstream, materialize_grads=True)

    def _lend_totals(self) -> None:
        """Make the totals the weights' gradients, with whatever an earlier part of the step has left there."""
        if self.weights[0].grad is self._totals[0]:
            return
        torch._foreach_zero_(self._totals)
        for weight, total in zip(self.weights, self._totals, strict=True):
            weight.grad = total if weight.grad is None else total.copy_(weight.grad)


class _Replay(torch.autograd.Function):
    """Gives autograd a graph's outputs, and hands their gradients to a function."""

    @staticmethod
    def forward(ctx: Any, _: Tensor, outputs: Outputs, on_backward: Callable[..., None]) -> tuple[Tensor, ...]:
        ctx.on_backward = on_backward
        return tuple(output.detach() for output in outputs.values())

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, None, None]:
        ctx.on_backward(*upstream)
        return None, None, None
