"""One optimiser step. It is the same step however it is split over processes and accumulated parts."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from detect.build import build_criterion
from detect.config import Config
from detect.data.loader import Batch
from detect.device import pick_dtype, precision
from detect.engine.freezing import batch_norms, freeze
from detect.engine.growth import shrink, size_at
from detect.engine.kernel_bugs import guard_convolutions, memory_format
from detect.engine.optimizer import build_optimizer
from detect.engine.team import Team
from detect.inference.inputs import to_device
from detect.modeling.network import Network


class StepResult(NamedTuple):
    class_loss: float
    box_loss: float
    grad_norm: float
    fault: str | None  # what was not finite, if the step was skipped


class Stepper:
    """Owns the network's training state: its optimiser, loss scale and wrapping for several processes."""

    def __init__(self, network: Network, config: Config, device: torch.device, team: Team) -> None:
        self.settings, self.device, self.team = config.train, device, team
        if team.size > 1 and device.type == "cuda" and not config.train.freeze_norm:
            network = convert_sync_batchnorm(network)
        self.network = network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        if device.type == "cpu":
            guard_convolutions(network)
        self.criterion = build_criterion(config, network.scheme.classes).to(device)
        train, trained = config.train, config.model.starts_trained
        self.frozen = freeze(
            network, train.freeze_to_stride * trained, train.freeze_norm, train.freeze_depthwise and trained
        )
        resizable = config.model.neck == "fpn" and not network.backbone.fixed_size
        # A run that may stop early must be fit to use at any time.
        self.start_scale = train.start_scale if resizable and not train.patience else 1.0
        self.size, self.anchors, self.level_sizes = network.size, network.anchors, network.level_sizes
        self.wanted_size = network.size
        self.optimizer = build_optimizer(network, config)
        self.dtype = pick_dtype(device, config.train.precision)
        self.scaler = torch.amp.GradScaler(device.type, init_scale=2.0**10, enabled=self.dtype == torch.float16)
        self.weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        live_norms = [layer for layer in batch_norms(network) if layer not in self.frozen]
        self.statistics = [stat for layer in live_norms for stat in layer.buffers()]
        self.kept_statistics = [stat.clone() for stat in self.statistics]
        # Batch norm does not read its statistics in training, so they are shared only before validation.
        self.module: Any = DistributedDataParallel(network, broadcast_buffers=False) if team.size > 1 else network
        self._start_training()

    def __call__(self, parts: list[Batch], rate: float, progress: float = 1.0) -> StepResult:
        """Learn from this process's `parts` of one step, at `rate` times the peak learning rate."""
        if (size := size_at(self.network.size, self.start_scale, progress)) != self.wanted_size:
            self._resize(size)
        if not self.network.training:  # it has been validated or measured
            self._start_training()
        if self.statistics:
            torch._foreach_copy_(self.kept_statistics, self.statistics)
        losses = self.backward(parts)
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([weight.grad for weight in self.weights if weight.grad is not None])
        variances = nn.utils.get_total_norm([stat for stat in self.statistics if stat.ndim], math.inf)
        # Summed over the team, so that every process sees any one's fault and they skip together.
        figures = self.team.sum(torch.cat([losses, norm[None], variances[None].to(self.device)])).tolist()
        terms = "classification loss", "box loss", "gradient", "batch norm statistics"
        fault = next((term for term, figure in zip(terms, figures, strict=True) if not math.isfinite(figure)), None)
        if fault is None:
            limit = self.settings.clip_grad_norm
            if limit and figures[2] / self.team.size > limit:
                nn.utils.clip_grads_with_norm_(self.weights, limit, norm)
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak_lr"] * rate
            self.scaler.step(self.optimizer)
        elif self.statistics:
            torch._foreach_copy_(self.statistics, self.kept_statistics)  # the forward pass has written to them
        self.scaler.update()
        self.optimizer.zero_grad()
        return StepResult(figures[0], figures[1], figures[2] / self.team.size, fault)

    def _resize(self, wanted: tuple[int, int]) -> None:
        """Train at `wanted`, or at the full size if the network cannot take that."""
        self.wanted_size, network = wanted, self.network
        anchors = network.anchors_at(wanted)
        self.size = wanted if anchors else network.size
        self.anchors, self.level_sizes = anchors or (network.anchors, network.level_sizes)

    def backward(self, parts: list[Batch]) -> torch.Tensor:
        """Leave the whole step's gradient on the weights. Returns this process's [2] share of the two losses."""
        inputs = [
            shrink(to_device(part.images, self.device), part.objects.to(self.device), self.size) for part in parts
        ]
        targets = [self.criterion.assign(self.anchors, objects, self.level_sizes) for _, objects in inputs]
        own = torch.full((), sum(len(each.positives) for each in targets), device=self.device)
        positives = self.team.sum(own).clamp(min=1)
        total = torch.zeros(2, device=self.device)
        for (images, _), target in zip(inputs, targets, strict=True):
            with self.module.no_sync() if self.team.size > 1 and target is not targets[-1] else nullcontext():
                with precision(self.device, self.dtype):
                    logits, deltas = self.module(images.contiguous(memory_format=memory_format(self.device)))
                losses = self.criterion(logits, deltas, target) / positives
                # DDP averages the processes' gradients, and these are shares to be summed.
                self.scaler.scale(losses.sum() * self.team.size).backward()
            total += losses.detach()
        return total

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty if it was saved on hardware that needed none
            self.scaler.load_state_dict(state["scaler"])

    def _start_training(self) -> None:
        self.network.train()
        for layer in self.frozen:
            layer.eval()
