"""Muon (Jordan et al., 2024) for some weights, beside fused AdamW for the rest."""

from functools import cached_property
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor

from detect.cuda_graphs import Replayed
from detect.device import pick_dtype

MOMENTUM = 0.95
_QUINTIC = [(3.4445, -4.7750, 2.0315)]  # Jordan's coefficients


class MuonAdamW(torch.optim.AdamW):
    """Groups marked `muon` step along their orthogonalised momentum, scaled so that AdamW's rates suit them.

    torch's Muon takes no convolutions, and timm's updates the other weights unfused, which is slow on a CPU.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["muon"]:
                self._muon_step(group["params"], group["lr"], group["weight_decay"])
        super().step()

    def _muon_step(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW loads no state that lacks a step
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta: Any = [self.state[weight]["momentum"] for weight in weights]
        gradients: Any = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        directions = self._orthogonalised(*torch._foreach_lerp(gradients, momenta, MOMENTUM))
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        for weight, direction in zip(weights, directions, strict=True):
            weight.sub_(direction.reshape(weight.shape), alpha=lr * 0.2 * max(direction.shape) ** 0.5)
            weight.grad = None  # so AdamW passes it by

    @cached_property
    def _orthogonalised(self) -> Replayed:
        return Replayed(_orthogonalise)


def _orthogonalise(*updates: Tensor) -> list[Tensor]:
    """Each [outputs, ...] update -> about the nearest orthogonal [outputs, inputs] matrix."""
    dtype = torch.bfloat16 if pick_dtype(updates[0].device) == torch.bfloat16 else torch.float32
    return [zeropower_via_newtonschulz(update.flatten(1), 5, _QUINTIC, dtype=dtype) for update in updates]
