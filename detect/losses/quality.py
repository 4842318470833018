"""Quality focal loss: a score learns how good its box is, rather than 1."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.losses._arguments import (
    ClassWeights,
    check_gamma,
    check_label_range,
    check_reduction,
    check_unit_range,
    checked_labels,
    working_dtype,
)
from detect.losses._focal import mean_over_labelled, object_weights
from detect.losses._gpu import with_gpu_kernel
from detect.losses.sigmoid import sigmoid_losses


def quality_focal_loss(
    logits: Tensor,
    targets: Tensor,
    quality: Tensor,
    *,
    gamma: float = 2.0,
    reduction: str = "sum",
    class_weights: ClassWeights = None,
) -> Tensor:
    """|y − p|^γ · BCE(p, y) (Li et al., 2020), where y is `quality` for an anchor's own class and 0 for the others.

    Args:
        logits: [..., C], with no background column.
        targets: [...] integers: 0 is background, 1..C are objects, and negative ones are ignored.
        quality: [...] in 0..1, usually the predicted box's IoU. It is read only for objects, and gets no gradient.
        gamma: how strongly elements near their target are discounted. 0 gives binary cross-entropy.
        reduction: "sum", "mean" over the elements that are not ignored, or "none" for [..., C].
        class_weights: C numbers. Number c - 1 multiplies the one positive element of each anchor labelled c.

    Returns:
        float32, or float64 for float64 logits.
    """
    check_gamma(gamma)
    check_reduction(reduction)
    targets, class_weights = checked_labels(logits, targets, class_weights, background=False)
    if quality.shape != targets.shape:
        raise ValueError(f"quality has shape {list(quality.shape)}, but needs the targets' {list(targets.shape)}")
    losses = _losses(logits, targets, gamma, (1.0, 1.0), class_weights, reduction != "none", quality.detach())
    return mean_over_labelled(losses, targets, logits.shape[-1]) if reduction == "mean" else losses


def _check_values(logits: Tensor, targets: Tensor, *rest: Any) -> None:
    check_label_range(logits, targets)
    check_unit_range(rest[-1].masked_fill(targets <= 0, 0), "quality must be in 0..1")


@with_gpu_kernel("sigmoid", _check_values)
def _losses(
    logits: Tensor,
    targets: Tensor,
    gamma: float,
    alpha: tuple[float, float],
    weights: Tensor | None,
    summed: bool,
    quality: Tensor,
) -> Tensor:
    dtype, others, own = working_dtype(logits), targets <= 0, (targets - 1).clamp(min=0).unsqueeze(-1)
    # At y = 0 this is plain focal loss, so only one element of each anchor is left to do.
    negatives = sigmoid_losses(logits, targets, gamma, (0.0, alpha[1]), None, summed)
    own_logits = logits.gather(-1, own).squeeze(-1).to(dtype).masked_fill(others, 0)
    positives = _soft_term(own_logits, quality.to(dtype).masked_fill(others, 0), gamma).masked_fill(others, 0)
    positives = positives * object_weights(targets, alpha[0], weights)
    return negatives + positives.sum() if summed else negatives.scatter_add(-1, own, positives.unsqueeze(-1))


def _soft_term(logits: Tensor, yes: Tensor, gamma: float) -> Tensor:
    no = 1 - yes
    entropy = -(yes * F.logsigmoid(logits) + no * F.logsigmoid(-logits))
    # p − y, with no subtraction from 1. The floor keeps the slope finite at p = y when gamma is under 1.
    gap = no * logits.sigmoid() - yes * (-logits).sigmoid()
    return gap.abs().clamp(min=torch.finfo(gap.dtype).tiny) ** gamma * entropy
