"""The focal term as a function of one number, the log-odds against the true label."""

import torch
import torch.nn.functional as F
from torch import Tensor


def focal_term(odds: Tensor, gamma: float) -> Tensor:
    """−(1 − p)^γ log p, where `odds` is log((1 − p) / p)."""
    surprise = -F.logsigmoid(-odds)
    if gamma == 0:
        return surprise
    return torch.exp(gamma * F.logsigmoid(odds)) * surprise


def anchor_weights(
    targets: Tensor, alpha: tuple[float, float], class_weights: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """The weight of each label in `targets`: α₊ · its class's weight for an object, α₋ for background, 0 if ignored."""
    objects = (targets > 0).to(dtype) * alpha[0]
    if class_weights is not None:
        objects = objects * class_weights.to(targets.device, dtype)[(targets - 1).clamp(min=0)]
    return objects.masked_fill(targets == 0, alpha[1])
