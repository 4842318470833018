"""Muon (Jordan et al., 2024) for some weights, beside fused AdamW for the rest."""

import torch
from timm.optim.muon import zeropower_via_newtonschulz

from detect.device import pick_dtype

MOMENTUM = 0.95
_QUINTIC = [(3.4445, -4.7750, 2.0315)]  # Jordan's coefficients


class MuonAdamW(torch.optim.AdamW):
    """Groups marked `muon` step along their orthogonalised momentum, scaled so that AdamW's rates suit them.

    torch's Muon takes no convolutions, and timm's updates the other weights unfused, which is slow on a CPU.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        native = pick_dtype(self.param_groups[0]["params"][0].device) == torch.bfloat16
        dtype = torch.bfloat16 if native else torch.float32
        for group in self.param_groups:
            for weight in group["params"] if group["muon"] else ():
                if not self.state[weight]:  # AdamW loads no state that lacks a step
                    self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                ahead = weight.grad.lerp(momentum, MOMENTUM).flatten(1)
                direction = zeropower_via_newtonschulz(ahead, 5, _QUINTIC, dtype=dtype)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(direction.shape) ** 0.5)
                weight.grad = None  # so AdamW passes it by
        super().step()
