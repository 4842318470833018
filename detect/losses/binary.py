"""Focal loss against dense targets, hard or soft."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.losses._arguments import (
    Alpha,
    check_gamma,
    check_reduction,
    check_same_shape,
    check_unit_range,
    reduce,
    split_alpha,
    widen,
)
from detect.losses._focal import MILD_GAMMA, sigmoid_and_softplus
from detect.losses._fused import Result, evaluate, in_chunks, workspace
from detect.losses._gpu import with_gpu_kernel
from detect.losses.softmax import log_of_rest


def binary_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    gamma: float = 2.0,
    alpha: Alpha = 0.25,
    reduction: str = "mean",
    function: Callable[..., Tensor] | None = torch.sigmoid,
    **kwargs: Any,
) -> Tensor:
    """Focal loss of each element as its own yes-or-no question. Soft targets work as in torchvision's.

    Args:
        inputs: any shape.
        targets: the same shape, in 0..1.
        gamma: how strongly easy elements are discounted. 0 gives binary cross-entropy.
        alpha: positives weigh `alpha` and negatives `1 - alpha`; or a (positive, negative) pair; or None.
        reduction: "mean", "sum" or "none".
        function: turns `inputs` into probabilities, called with `kwargs`; None if they already are. Sigmoid, and
            softmax with `dim`, are computed from the logits and never saturate.

    Returns:
        float32, or float64 for float64 inputs.
    """
    check_gamma(gamma)
    check_reduction(reduction)
    check_same_shape(inputs, targets)
    weights = split_alpha(alpha)
    if function is None and kwargs:
        raise ValueError(f"function is None, so nothing takes {', '.join(kwargs)}")
    if (function is torch.sigmoid or function is F.sigmoid) and not kwargs:
        return _of_logits(inputs, targets, gamma, weights, reduction)

    _check_targets(inputs, targets)
    if (function is torch.softmax or function is F.softmax) and list(kwargs) == ["dim"] and inputs.numel():
        logs = _softmax_logs(widen(inputs), kwargs["dim"])
    else:
        probabilities = widen(inputs if function is None else function(widen(inputs), **kwargs))
        check_same_shape(probabilities, targets)
        check_unit_range(probabilities, "probabilities must be in 0..1 (for logits, keep function=torch.sigmoid)")
        logs = _probability_logs(probabilities)
    return reduce(_from_logs(*logs, targets, gamma, weights), reduction)


def _check_targets(inputs: Tensor, targets: Tensor, *_: Any) -> None:
    check_unit_range(targets, "targets must be in 0..1 (for class labels, use sigmoid_focal_loss)")


def _fits_kernels(logits: Tensor, targets: Tensor, gamma: float, *_: Any) -> bool:
    return not targets.requires_grad and gamma <= MILD_GAMMA


@with_gpu_kernel("binary", _check_targets, _fits_kernels)
def _of_logits(logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], reduction: str) -> Tensor:
    if _fits_kernels(logits, targets, gamma):
        return evaluate(_kernel, _formula, logits, targets, gamma, alpha, reduction)
    return _formula(logits, targets, gamma, alpha, reduction)


def _softmax_logs(logits: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """log p and log(1 − p). Only the likeliest class can be near 1, and its complement is the sum of the rest."""
    log_p = logits.log_softmax(dim)
    top = torch.zeros_like(log_p, dtype=torch.bool).scatter(dim, log_p.argmax(dim, keepdim=True), True)
    log_q = torch.where(top, log_of_rest(log_p, top, dim), torch.log1p(-log_p.exp().masked_fill(top, 0)))
    # log_softmax rounds 1 + (1 − p) before taking the log, so the top class's own is made from its complement.
    log_top = torch.log1p(-log_q.exp().masked_fill(~top | (log_q > -1), 0))
    return torch.where(top & (log_q <= -1), log_top, log_p), log_q


def _probability_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    """log p and log(1 − p), with −100 for the log of 0, as in torch's binary cross-entropy."""
    zero, one = p < torch.finfo(p.dtype).tiny, p >= 1
    return p.masked_fill(zero, 1).log().masked_fill(zero, -100), (-p.masked_fill(one, 0)).log1p().masked_fill(one, -100)


def _from_logs(log_p: Tensor, log_q: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float]) -> Tensor:
    """The loss of each element, from log p and log(1 − p)."""
    yes = targets.to(log_p.dtype)
    no = 1 - yes
    floor = torch.finfo(log_p.dtype).min  # so that a masked logit of −inf, with a target of 0, costs 0
    losses = -(alpha[0] * yes + alpha[1] * no) * (yes * log_p.clamp(min=floor) + no * log_q.clamp(min=floor))
    if gamma == 0:
        return losses
    p, q = log_p.exp(), log_q.exp()
    miss, hit = yes * q + no * p, yes * p + no * q
    # The clamps keep the branch that is not taken finite, and with it the gradient.
    log_miss = torch.where(miss < 0.5, miss.clamp(min=torch.finfo(p.dtype).tiny).log(), (-hit.clamp(max=0.75)).log1p())
    return torch.exp(gamma * log_miss) * losses


def _formula(logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], reduction: str) -> Tensor:
    logits = widen(logits)
    return reduce(_from_logs(F.logsigmoid(logits), F.logsigmoid(-logits), targets, gamma, alpha), reduction)


def _kernel(logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], reduction: str) -> Result:
    def step(x: Tensor, target: Tensor) -> Tensor:
        yes = target.to(x.dtype)
        no = 1 - yes
        limits = torch.finfo(x.dtype)
        x.clamp_(limits.min, limits.max)
        p, cost_if_no = sigmoid_and_softplus(x)
        q, cost_if_yes = sigmoid_and_softplus(x.neg_())
        entropy = cost_if_no.mul_(no).addcmul_(cost_if_yes, yes)
        false_positive, false_negative = no * p, yes * q
        miss = (false_positive + false_negative).clamp_(min=limits.tiny)
        focus = miss.pow(gamma).mul_((yes * alpha[0]).add_(no, alpha=alpha[1]))
        log_miss_slope = p.mul_(q).mul_(no.sub_(yes)).div_(miss)
        torch.sub(false_positive, false_negative, out=x).addcmul_(log_miss_slope, entropy, value=gamma).mul_(focus)
        return entropy.mul_(focus)

    work = workspace(logits)
    losses = in_chunks(step, work, targets, summed=reduction != "none")
    factor = 1 / work.numel() if reduction == "mean" else 1.0
    return losses.mul_(factor) if reduction == "mean" else losses, work, factor
