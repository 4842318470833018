"""Muon (Jordan et al., 2024) for some weights, beside fused AdamW for the rest."""

import torch
from timm.optim.muon import zeropower_via_newtonschulz

MOMENTUM = 0.95
_QUINTIC = [(3.4445, -4.7750, 2.0315)]  # Jordan's coefficients


class MuonAdamW(torch.optim.AdamW):
    """Groups marked `muon` step along their orthogonalised momentum, scaled so that AdamW's rates suit them.

    torch's Muon takes no convolutions, and timm's updates the other weights unfused, which costs a tenth of a step.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"] if group["muon"] else ():
                if not self.state[weight]:  # AdamW loads no state that lacks a step
                    self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                direction = zeropower_via_newtonschulz(weight.grad.lerp(momentum, MOMENTUM).flatten(1), 5, _QUINTIC)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(direction.shape) ** 0.5)
                weight.grad = None  # so AdamW passes it by
        super().step()
