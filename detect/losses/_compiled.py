"""Summed sigmoid focal loss, written so that `torch.compile` makes one tight float32 loop of value and gradient."""

import math
from typing import Any

import torch
from torch import Tensor

_LANES = 16  # float32 numbers in the widest CPU vector


class CompiledSigmoidFocal(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], weights: Tensor | None
    ) -> Tensor:
        classes = logits.shape[-1]
        joined = _rows_to_join(logits)
        x = logits.float().reshape(-1, joined * classes)
        column = torch.arange(1, joined * classes + 1, dtype=torch.float32, device=x.device)
        # Each element's label, renumbered to count columns of the joined row. As floats, to share the logits' lanes.
        labels = targets.reshape(-1, joined).float()
        label = labels[:, :1]
        for row in range(1, joined):
            own = labels[:, row : row + 1]
            label = torch.where(column > row * classes, torch.where(own > 0, own + row * classes, own), label)

        positive = label == column
        losses, slope = _term_and_slope(torch.where(label < 0, -math.inf, torch.where(positive, -x, x)), gamma)
        weight = torch.where(positive, alpha[0] if weights is None else alpha[0] * weights.repeat(joined), alpha[1])
        slope = slope * torch.where(positive, -weight, weight)
        # The compiler would sooner work the slope out again in the backward pass than store it, which is slower here.
        # It never recomputes a flip, and two flips cost nothing.
        ctx.save_for_backward(slope.flip(0).flip(0).view(logits.shape))
        # Summing by rows first keeps the sum in the same loop as the slope.
        losses = losses * weight
        return (losses.sum(-1) if joined > 1 else losses).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        return grad * ctx.saved_tensors[0], None, None, None, None


def _rows_to_join(logits: Tensor) -> int:
    """How many anchors to join into a row that fills whole CPU vectors: 20 classes would waste 12 lanes in 32."""
    classes = logits.shape[-1]
    if logits.is_cpu and classes > 1:
        for rows in (1, 2, 4):
            if rows * classes % _LANES == 0 and logits.numel() % (rows * classes) == 0:
                return rows
    return 1


def _term_and_slope(odds: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The focal term and its slope from one exponential and arithmetic."""
    wrong = odds > 0
    small = torch.exp(-odds.abs())
    likely = 1 / (1 + small)
    unlikely = small * likely
    miss, hit = torch.where(wrong, likely, unlikely), torch.where(wrong, unlikely, likely)
    # log1p(small) = 2 atanh(u). As u <= 1/3, six terms of the series are good to 2e-7.
    u = small / (2 + small)
    v = u * u
    nll = odds.relu() + u * (2 + v * (2 / 3 + v * (2 / 5 + v * (2 / 7 + v * (2 / 9 + v * (2 / 11))))))
    focus = miss**gamma
    losses = focus * nll
    return losses, focus * miss + gamma * hit * losses
