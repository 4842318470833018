"""Sigmoid focal loss from integer labels."""

import math

import torch
from torch import Tensor

from detect.losses._arguments import (
    Alpha,
    ClassWeights,
    check_gamma,
    check_label_range,
    check_reduction,
    checked_labels,
    split_alpha,
    widen,
)
from detect.losses._compiled import CompiledSigmoidFocal
from detect.losses._focal import MILD_GAMMA, focal_step, focal_term, mean_over_labelled, object_weights
from detect.losses._fused import Result, evaluate, in_chunks, is_small, is_transformed, workspace
from detect.losses._gpu import with_gpu_kernel


def sigmoid_focal_loss(
    logits: Tensor,
    targets: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = 0.25,
    reduction: str = "sum",
    class_weights: ClassWeights = None,
) -> Tensor:
    """Focal loss (Lin et al., 2017) with one sigmoid for each class, straight from labels.

    Args:
        logits: [..., C], with no background column.
        targets: [...] integers: 0 is background, 1..C are objects, and negative ones are ignored.
        gamma: how strongly easy elements are discounted. 0 gives binary cross-entropy.
        alpha: positive elements weigh `alpha` and negative ones `1 - alpha`; or a (positive, negative) pair; or None.
        reduction: "sum", "mean" over the elements that are not ignored, or "none" for [..., C].
        class_weights: C numbers. Number c - 1 multiplies the one positive element of each anchor labelled c.

    Returns:
        float32, or float64 for float64 logits.
    """
    check_gamma(gamma)
    check_reduction(reduction)
    weights = split_alpha(alpha)
    targets, class_weights = checked_labels(logits, targets, class_weights, background=False)
    losses = _checked_losses(logits, targets, gamma, weights, class_weights, reduction != "none")
    return mean_over_labelled(losses, targets, logits.shape[-1]) if reduction == "mean" else losses


def sigmoid_losses(
    logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], weights: Tensor | None, summed: bool
) -> Tensor:
    """The losses or their sum, of arguments that have been checked."""
    kernel = _dense_kernel if is_small(logits) else _sparse_kernel
    return evaluate(kernel, _formula, logits, targets, gamma, alpha, weights, summed)


_checked_losses = with_gpu_kernel("sigmoid", check_label_range)(sigmoid_losses)


def _spread(
    logits: Tensor, targets: Tensor, alpha: tuple[float, float], class_weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For every element [..., C]: whether it is a positive, its log-odds against the truth, and its weight."""
    logits = widen(logits)
    labels = targets.unsqueeze(-1)
    positive = labels == torch.arange(1, logits.shape[-1] + 1, device=logits.device)
    # Odds of −inf have a loss and a slope of exactly 0.
    odds = torch.where(positive, -logits, logits).masked_fill(labels < 0, -math.inf)
    of_positives = alpha[0] if class_weights is None else alpha[0] * class_weights
    return positive, odds, torch.where(positive, of_positives, logits.new_full((), alpha[1]))


def _formula(
    logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], weights: Tensor | None, summed: bool
) -> Tensor:
    compiled = torch.compiler.is_compiling() and not is_transformed()
    if compiled and summed and gamma <= MILD_GAMMA and logits.dtype != torch.float64 and logits.numel():
        return CompiledSigmoidFocal.apply(logits, targets, gamma, alpha, weights)
    _, odds, weight = _spread(logits, targets, alpha, weights)
    losses = weight * focal_term(odds, gamma)
    return losses.sum() if summed else losses


def _dense_kernel(
    logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], weights: Tensor | None, summed: bool
) -> Result:
    """The fewest calls, for small input."""
    positive, work, weight = _spread(logits, targets, alpha, weights)
    losses = focal_step(work, gamma).mul_(weight)
    return losses.sum() if summed else losses, work, torch.where(positive, -weight, weight)


def _sparse_kernel(
    logits: Tensor, targets: Tensor, gamma: float, alpha: tuple[float, float], weights: Tensor | None, summed: bool
) -> Result:
    """The fewest passes: nearly every element is a negative, so treat all as such and do the positives by index.

    Positives are taken out beforehand. Subtracting their loss as negatives afterwards would cancel catastrophically.
    """
    work, labels, classes = workspace(logits), targets.reshape(-1), logits.shape[-1]
    matrix, flat = work.view(-1, classes), work.view(-1)
    rows = labels.bool().nonzero().squeeze(1)
    labels = labels[rows]
    matrix.index_fill_(0, rows[labels < 0], -math.inf)
    # One place in each of `rows`: its positive, or if it has none a negative, which stays as it is.
    places = (labels - 1).clamp_(min=0).add_(rows, alpha=classes)
    positive, found = labels > 0, flat.gather(0, places)
    flat.scatter_(0, places, found.masked_fill(positive, -math.inf))
    odds = torch.where(positive, found.neg_(), -math.inf)

    losses = in_chunks(lambda chunk: focal_step(chunk, gamma), work, summed=summed).mul_(alpha[1])
    weight = object_weights(labels, alpha[0], weights)
    positive_losses = focal_step(odds, gamma).mul_(weight)
    if summed:
        losses += positive_losses.sum()
    else:
        losses.view(-1).scatter_add_(0, places, positive_losses)
    # The negatives' weight is left to the backward pass, unless it is one that cannot be divided by.
    factor = alpha[1]
    if not 1e-3 <= factor <= 1:
        work.mul_(factor)
        factor = 1.0
    flat.scatter_add_(0, places, odds.mul_(weight / -factor))
    return losses, work, factor
