"""The focal term as a function of one number: `odds`, the log-odds against the true label.

With p the true label's probability, odds = log((1 − p) / p), so 1 − p = sigmoid(odds) and −log p = softplus(odds).
Neither needs a subtraction from 1, which is what makes the textbook formula inexact and then infinite.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.losses._fused import is_transformed, tuning

# A power multiplies its base's rounding error by the exponent. Above this one it is taken through a logarithm.
MILD_GAMMA = 3


def focal_term(odds: Tensor, gamma: float) -> Tensor:
    """−(1 − p)^γ log p, differentiable any number of times."""
    if torch.compiler.is_compiling() and not is_transformed() and odds.dtype == torch.float32 and gamma <= MILD_GAMMA:
        return _CompiledFocalTerm.apply(odds, gamma)
    surprise = -F.logsigmoid(-odds)
    return surprise if gamma == 0 else torch.exp(gamma * F.logsigmoid(odds)) * surprise


def focal_step(odds: Tensor, gamma: float) -> Tensor:
    """Return the focal term and overwrite `odds` with its slope, (1 − p)^γ · (1 − p + γ · p · −log p)."""
    miss = odds.sigmoid()
    if gamma > MILD_GAMMA:
        hit = odds.neg().sigmoid_()
        focus = softplus_(odds.neg()).mul_(-gamma).exp_()
        losses = softplus_(odds).mul_(focus)
        torch.addcmul(focus.mul_(miss), hit, losses, value=gamma, out=odds)
        return losses
    focus = miss.pow(gamma)
    losses = softplus_(odds).mul_(focus)
    torch.mul(losses, gamma, out=odds).lerp_(focus, miss)
    return losses


def softplus_(x: Tensor) -> Tensor:
    """log(1 + exp(x)) in a new tensor. May overwrite `x`."""
    if not x.is_cpu or x.numel() <= tuning(x).small:
        return F.softplus(x, threshold=40)
    # torch's vectorised log1p, which its softplus calls, at times runs 10 to 30 times slower than usual on AMD
    # processors. log1p(exp(−|x|)) = 2 atanh(sigmoid(−|x| − log 2)) avoids it.
    tail = x.abs()
    torch.sub(-math.log(2), tail, out=tail).sigmoid_().atanh_()
    return torch.add(x.relu_(), tail, alpha=2, out=tail)


class _CompiledFocalTerm(torch.autograd.Function):
    """The float32 term and its slope from one exponential and arithmetic, which a compiler fuses into a tight loop."""

    @staticmethod
    def forward(ctx: Any, odds: Tensor, gamma: float) -> Tensor:
        wrong = odds > 0
        small = torch.exp(-odds.abs())
        likely = 1 / (1 + small)
        unlikely = small * likely
        miss, hit = torch.where(wrong, likely, unlikely), torch.where(wrong, unlikely, likely)
        # log1p(small) = 2 atanh(u). As u <= 1/3, six terms of the series are good to 2e-7.
        u = small / (2 + small)
        v = u * u
        surprise = odds.relu() + u * (2 + v * (2 / 3 + v * (2 / 5 + v * (2 / 7 + v * (2 / 9 + v * (2 / 11))))))
        focus = miss**gamma
        losses = focus * surprise
        ctx.save_for_backward(focus * miss + gamma * hit * losses)
        return losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * ctx.saved_tensors[0], None


def object_weights(labels: Tensor, weight: float, class_weights: Tensor | None) -> Tensor | float:
    """`weight` times the class weight of each label. What it gives for labels under 1 is not meant to be used."""
    return weight if class_weights is None else (weight * class_weights)[(labels - 1).clamp(min=0)]


def mean_over_labelled(total: Tensor, targets: Tensor, elements_each: int) -> Tensor:
    """`total` over the number of elements that are not ignored; 0 if all are."""
    return total / ((targets >= 0).sum() * elements_each).clamp(min=1)
