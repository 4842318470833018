"""The focal term as a function of one number: `odds`, the log-odds against the true label.

With p the true label's probability, odds = log((1 − p) / p), so 1 − p = sigmoid(odds) and −log p = softplus(odds).
Neither needs a subtraction from 1, which is what makes the textbook formula inexact and then infinite.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.losses._fused import is_small

# A power multiplies its base's rounding error by the exponent. Above this one it is taken through a logarithm.
MILD_GAMMA = 3
# Past this, softplus(x) is x, even in float64.
_STRAIGHT = 40


def focal_term(odds: Tensor, gamma: float) -> Tensor:
    """−(1 − p)^γ log p, differentiable any number of times."""
    nll = -F.logsigmoid(-odds)
    if gamma < 1e-30:  # rounds to 0, and 0 · log 0 would be NaN
        return nll
    return torch.exp(gamma * F.logsigmoid(odds)) * nll


def focal_step(odds: Tensor, gamma: float) -> Tensor:
    """Return the focal term and overwrite `odds` with its slope, (1 − p)^γ · (1 − p + γ · p · −log p)."""
    miss, losses = sigmoid_and_softplus(odds)
    if gamma > MILD_GAMMA:
        hit, focus = sigmoid_and_softplus(odds.neg_())
        losses.mul_(focus.mul_(-gamma).exp_())
        torch.addcmul(focus.mul_(miss), hit, losses, value=gamma, out=odds)
    else:
        focus = miss.pow(gamma)
        torch.mul(losses.mul_(focus), gamma, out=odds).lerp_(focus, miss)
    return losses


def sigmoid_and_softplus(x: Tensor) -> tuple[Tensor, Tensor]:
    """Both, in new tensors."""
    if is_small(x):
        return x.sigmoid(), F.softplus(x, threshold=_STRAIGHT)
    # On some AMD processors torch's sigmoid, softplus, log1p and expm1 can run 20 times slower than usual for the
    # life of a process (see docs/losses.md). Its exp and log do not, and the two results share them.
    grown = x.clamp(max=_STRAIGHT).exp_()
    total = grown + 1
    rounded_away = (1 - total).add_(grown)
    softplus = total.log().addcdiv_(rounded_away, total)
    return grown.div_(total), torch.maximum(softplus, x, out=softplus)


def object_weights(labels: Tensor, weight: float, class_weights: Tensor | None) -> Tensor | float:
    """`weight` times the class weight of each label. What it gives for labels under 1 is not meant to be used."""
    return weight if class_weights is None else (weight * class_weights)[(labels - 1).clamp(min=0)]


def mean_over_labelled(total: Tensor, targets: Tensor, elements_each: int) -> Tensor:
    """`total` over the number of elements that are not ignored; 0 if all are."""
    return total / ((targets >= 0).sum() * elements_each).clamp(min=1)
