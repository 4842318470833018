"""Softmax focal loss from integer labels."""

import torch
from torch import Tensor

from detect.losses._arguments import Alpha, check_gamma, check_reduction, checked_labels, split_alpha, widen
from detect.losses._focal import anchor_weights, focal_term


def softmax_focal_loss(
    logits: Tensor,
    targets: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = 0.25,
    reduction: str = "sum",
    class_weights: Tensor | None = None,
) -> Tensor:
    """Focal loss (Lin et al., 2017) of `logits` [..., C + 1] against labels `targets` [...]."""
    check_gamma(gamma)
    check_reduction(reduction)
    weights = split_alpha(alpha)
    targets = checked_labels(logits, targets, class_weights, background=True)
    labels = targets.unsqueeze(-1)
    logits = widen(logits).masked_fill(labels < 0, 0)
    index = labels.clamp(min=0)
    odds = logits.scatter(-1, index, -torch.inf).logsumexp(-1) - logits.gather(-1, index).squeeze(-1)
    losses = anchor_weights(targets, weights, class_weights, logits.dtype) * focal_term(odds, gamma)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (targets >= 0).sum().clamp(min=1)
