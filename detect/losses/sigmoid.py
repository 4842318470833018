"""Sigmoid focal loss from integer labels."""

import torch
from torch import Tensor

from detect.losses._arguments import Alpha, check_gamma, check_reduction, checked_labels, split_alpha, widen
from detect.losses._focal import anchor_weights, focal_term


def sigmoid_focal_loss(
    logits: Tensor,
    targets: Tensor,
    *,
    gamma: float = 2.0,
    alpha: Alpha = 0.25,
    reduction: str = "sum",
    class_weights: Tensor | None = None,
) -> Tensor:
    """Focal loss (Lin et al., 2017) of `logits` [..., C] against labels `targets` [...]."""
    check_gamma(gamma)
    check_reduction(reduction)
    weights = split_alpha(alpha)
    targets = checked_labels(logits, targets, class_weights, background=False)
    labels = targets.unsqueeze(-1)
    logits = widen(logits).masked_fill(labels < 0, 0)
    positive = labels == torch.arange(1, logits.shape[-1] + 1, device=logits.device)
    weight = torch.where(
        positive | (labels < 0), anchor_weights(labels, weights, class_weights, logits.dtype), weights[1]
    )
    losses = weight * focal_term(torch.where(positive, -logits, logits), gamma)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / ((targets >= 0).sum() * logits.shape[-1]).clamp(min=1)
