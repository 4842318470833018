"""Softmax focal loss from integer labels."""

import math
from functools import partial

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
    working_dtype,
)
from detect.losses._focal import focal_step, focal_term, mean_over_labelled, object_weights
from detect.losses._fused import Result, evaluate
from detect.losses._gpu import with_gpu_kernel

_MOST_GPU_COLUMNS = 8192  # The kernel holds a whole row in registers.


def softmax_focal_loss(
    logits: Tensor,
    targets: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = 0.25,
    reduction: str = "sum",
    class_weights: ClassWeights = None,
) -> Tensor:
    """Focal loss (Lin et al., 2017) over a softmax whose column 0 is the background.

    Args:
        logits: [..., C + 1].
        targets: [...] integers: 0 is background, 1..C are objects, and negative ones are ignored.
        gamma: how strongly easy anchors are discounted. 0 gives cross-entropy.
        alpha: objects weigh `alpha` and background anchors `1 - alpha`; or an (object, background) pair; or None.
        reduction: "sum", "mean" over the anchors that are not ignored, or "none" for [...].
        class_weights: C numbers. Number c - 1 multiplies the loss of each anchor labelled c.

    Returns:
        float32, or float64 for float64 logits.
    """
    check_gamma(gamma)
    check_reduction(reduction)
    weights = split_alpha(alpha)
    targets, class_weights = checked_labels(logits, targets, class_weights, background=True)
    losses = _losses(logits, targets, gamma, weights, class_weights, reduction != "none")
    return mean_over_labelled(losses, targets, 1) if reduction == "mean" else losses


@with_gpu_kernel(
    "softmax",
    partial(check_label_range, background=True),
    fits=lambda logits, *_: logits.shape[-1] <= _MOST_GPU_COLUMNS,
)
def _losses(
    logits: Tensor,
    targets: Tensor,
    gamma: float,
    alpha: tuple[float, float],
    class_weights: Tensor | None,
    summed: bool,
) -> Tensor:
    positive, negative = alpha
    weights = logits.new_full((), negative, dtype=working_dtype(logits))
    if class_weights is not None or positive != negative:
        weights = torch.where(targets > 0, object_weights(targets, positive, class_weights), weights)
    losses = evaluate(_kernel, _formula, logits, targets, gamma, weights)
    return losses.sum() if summed else losses


def log_of_rest(log_probabilities: Tensor, left_out: Tensor, dim: int) -> Tensor:
    """The log of the summed probabilities that the mask `left_out` does not mark, with `dim` kept."""
    # A finite floor, because logsumexp has no gradient when all it sees is −inf.
    floor = torch.finfo(log_probabilities.dtype).min
    return log_probabilities.masked_fill(left_out | (log_probabilities < floor), floor).logsumexp(dim, keepdim=True)


def _formula(logits: Tensor, targets: Tensor, gamma: float, weights: Tensor) -> Tensor:
    labels = targets.unsqueeze(-1)
    logits = widen(logits).masked_fill(labels < 0, 0)
    logits = logits - logits.detach().amax(-1, keepdim=True)
    true = labels == torch.arange(logits.shape[-1], device=logits.device)
    odds = log_of_rest(logits, true, -1).squeeze(-1) - logits.masked_fill(~true, 0).sum(-1)
    return weights * focal_term(odds.masked_fill(targets < 0, -math.inf), gamma)


def _kernel(logits: Tensor, targets: Tensor, gamma: float, weights: Tensor) -> Result:
    dtype = working_dtype(logits)
    true = targets.clamp(min=0).unsqueeze(-1)
    # `work` is the other classes' probabilities, times some number for each anchor, and `miss` is their sum.
    # Adding them up gives 1 − p exactly, however close p is to 1.
    work = torch.sub(logits, logits.gather(-1, true).to(dtype)).contiguous()
    miss = _add_up_others(work, true)
    odds = miss.log()
    if not miss.max() < 1e20:  # Dividing by p, as above, is quicker than a softmax, but may overflow.
        work = logits.log_softmax(-1, dtype=dtype).contiguous()
        log_hit = work.gather(-1, true)
        miss = _add_up_others(work, true)
        odds = miss.log().sub_(log_hit)
    work.scatter_(-1, true, -miss)
    if targets.min() < 0:
        ignored = (targets < 0).unsqueeze(-1)
        work.view(-1, work.shape[-1]).index_fill_(0, ignored.reshape(-1).nonzero().squeeze(1), 0)
        odds.masked_fill_(ignored, -math.inf)
        miss.masked_fill_(ignored, 1)
    losses = focal_step(odds, gamma).squeeze(-1) * weights
    # d odds / d logits is `work` over `miss`: each other class's share of it, and −1 for the true class.
    return losses, work, odds.div_(miss.clamp_(min=torch.finfo(dtype).tiny)).mul_(weights.unsqueeze(-1))


def _add_up_others(logs: Tensor, true: Tensor) -> Tensor:
    """Exponentiate `logs` [..., C + 1] in place, zero the true class's, and return the sums [..., 1]."""
    return logs.exp_().scatter_(-1, true, 0).sum(-1, keepdim=True)
