"""One optimiser step. It is the same step however it is split over processes and accumulated parts."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detect.device import precision, to_device
from detect.engine.distributed import Distributed
from detect.engine.frozen_norms import skip_frozen_norms
from detect.engine.graphed import GraphedNetwork
from detect.engine.replicas import Replicas, count_replicas
from detect.loading.loader import Batch
from detect.modeling.criterion import Criterion, Targets
from detect.modeling.kernel_bugs import guard_convolutions, memory_format, move_to
from detect.modeling.network import Network
from detect.modeling.teacher import Teacher
from detect.optim.freezing import split_batch_norms

# torch 2.13 gave this argument a new name.
_NO_BUFFER_SYNC: dict[str, Any] = {
    "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers": False
}


class StepResult(NamedTuple):
    losses: dict[str, float]  # the criterion's terms, over the whole step
    grad_norm: float
    non_finite: str | None  # what was not finite, if the step was skipped


def prepare_for_training(network: Network, device: torch.device, sync_batch_norm: bool) -> Network:
    """Move a network to `device` and make it safe to train there. Do this before building its optimiser."""
    if sync_batch_norm:
        network = convert_sync_batchnorm(network)
    if device.type == "cpu":
        guard_convolutions(network)
    return move_to(network, device)


class TrainStep:
    """Runs the forward pass, the backward pass and the optimiser, and skips a step that is not finite.

    Args:
        network: from `prepare_for_training`.
        criterion: its losses.
        optimizer: each of its groups has a `peak_lr`.
        dtype: the precision that the network runs in.
        clip_grad_norm: the largest gradient norm, or None.
        freeze_norm: whether all batch norm keeps its statistics.
        distributed: the processes that share the step.
        shared_images: the images of a batch that replicas may share. 0 rules replicas out.
        teacher: adds `keep_loss`, which keeps an earlier model's classes.
        graphed: whether one process on a GPU may replay the network's passes as CUDA graphs.
    """

    def __init__(
        self,
        network: Network,
        criterion: Criterion,
        optimizer: torch.optim.Optimizer,
        dtype: torch.dtype = torch.float32,
        clip_grad_norm: float | None = None,
        freeze_norm: bool = False,
        distributed: Distributed = Distributed(),  # noqa: B008 (it is frozen)
        shared_images: int = 0,
        teacher: Teacher | None = None,
        graphed: bool = False,
    ) -> None:
        self.network, self.criterion, self.optimizer = network, criterion, optimizer
        self.dtype, self.clip_grad_norm, self.distributed = dtype, clip_grad_norm, distributed
        self.device, self.teacher = network.device, teacher
        if teacher:
            move_to(teacher.network, self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, init_scale=2.0**10, enabled=dtype == torch.float16)
        self.weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        live_norms, self.frozen_norms = split_batch_norms(network, freeze_norm)
        self.statistics = [buffer for layer in live_norms for buffer in layer.buffers()]
        self.statistics_before = [buffer.clone() for buffer in self.statistics]
        is_graphed = graphed and self.device.type == "cuda" and distributed.world_size == 1
        if is_graphed:
            skip_frozen_norms(network, self.frozen_norms)
        self._start_training()
        if distributed.world_size > 1:
            # Batch norm does not read its statistics in training, so they are shared only before validation.
            wrapped: Any = DistributedDataParallel(network, **_NO_BUFFER_SYNC)
            self.replicas = Replicas(wrapped)
        elif is_graphed:
            wrapped = GraphedNetwork(network, self.weights)
            self.replicas = Replicas(wrapped)
        else:
            self.replicas = Replicas(network, count_replicas(network, shared_images, bool(live_norms)))

    def __call__(
        self, parts: list[Batch], rate: float, after_backward: Callable[[], None] = lambda: None
    ) -> StepResult:
        """Learn from this process's `parts` of one step, at `rate` times the peak learning rate.

        `after_backward` is called when the replicas have finished, and only the optimiser's work is left.
        """
        if not self.network.training:  # it has been validated
            self._start_training()
        if self.statistics:
            torch._foreach_copy_(self.statistics_before, self.statistics)
        losses = self.backward(parts)
        after_backward()
        self.scaler.unscale_(self.optimizer)
        own_norm = nn.utils.get_total_norm([weight.grad for weight in self.weights if weight.grad is not None])
        result = self._agreed_result(losses, own_norm)
        if result.non_finite is None:
            if self.clip_grad_norm and result.grad_norm > self.clip_grad_norm:
                nn.utils.clip_grads_with_norm_(self.weights, self.clip_grad_norm, own_norm)
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak_lr"] * rate
            self.scaler.step(self.optimizer)
        elif self.statistics:
            torch._foreach_copy_(self.statistics, self.statistics_before)  # the forward pass has written to them
        self.scaler.update()
        self.optimizer.zero_grad()
        return result

    def backward(self, parts: list[Batch]) -> dict[str, Tensor]:
        """Leave the whole step's gradient on the weights. Returns this process's share of each loss."""
        world_size = self.distributed.world_size
        targets = [self.criterion.assign(self.network.anchors(part.size), part.truth.to(self.device)) for part in parts]
        own_positives = torch.full((), sum(len(each.positives) for each in targets), device=self.device)
        positives = self.distributed.all_reduce(own_positives).clamp(min=1)

        def learn(module: Any, item: tuple[Batch, Targets]) -> dict[str, Tensor]:
            part, target = item
            images = to_device(part.images, self.device).contiguous(memory_format=memory_format(self.device))
            with module.no_sync() if world_size > 1 and target is not targets[-1] else nullcontext():
                with precision(self.device, self.dtype):
                    outputs = module(images, part.tokens)
                    kept = {"keep_loss": self.teacher.loss(images, outputs, target)} if self.teacher else {}
                terms = self.criterion(outputs, target) | kept
                losses = torch.stack(list(terms.values())) / positives
                # DDP averages the processes' gradients, and these are shares to be summed.
                self.scaler.scale(losses.sum() * world_size).backward()
            return dict(zip(terms, losses.detach(), strict=True))

        shares = self.replicas.map(learn, list(zip(parts, targets, strict=True)))
        self.replicas.gather_gradients()
        return {name: sum((share[name] for share in shares[1:]), first) for name, first in shares[0].items()}

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty if it was saved on hardware that needed none
            self.scaler.load_state_dict(state["scaler"])

    def _agreed_result(self, losses: dict[str, Tensor], grad_norm: Tensor) -> StepResult:
        """Sum the figures over all processes, so that each sees any one's fault and they skip a step together."""
        largest_statistic = nn.utils.get_total_norm([buffer for buffer in self.statistics if buffer.ndim], math.inf)
        figures = losses | {"gradient": grad_norm, "batch norm statistics": largest_statistic.to(self.device)}
        sums = self.distributed.all_reduce(torch.stack(list(figures.values()))).tolist()
        totals = dict(zip(figures, sums, strict=True))
        non_finite = next((name.replace("_", " ") for name, total in totals.items() if not math.isfinite(total)), None)
        mean_norm = totals["gradient"] / self.distributed.world_size
        return StepResult({name: totals[name] for name in losses}, mean_norm, non_finite)

    def _start_training(self) -> None:
        self.network.train()
        for layer in self.frozen_norms:
            layer.eval()
