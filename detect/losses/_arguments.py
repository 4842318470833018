"""Checks and conversions that the losses share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detect.losses._fused import is_plain_eager

Alpha = float | Sequence[float] | None
ClassWeights = Sequence[float] | Tensor | None


def check_gamma(gamma: float) -> None:
    if not 0 <= gamma < math.inf:
        raise ValueError(f"gamma must be a finite number, 0 or more, not {gamma}")


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")


def split_alpha(alpha: Alpha) -> tuple[float, float]:
    """The weights of a positive and of a negative."""
    if alpha is None:
        return 1.0, 1.0
    if not isinstance(alpha, (int, float)) and hasattr(alpha, "tolist"):  # a tensor or an array
        return split_alpha(alpha.tolist())
    if isinstance(alpha, Sequence):
        if len(alpha) != 2 or not (0 <= alpha[0] < math.inf and 0 <= alpha[1] < math.inf):
            raise ValueError(
                f"alpha must be two weights (positive, negative), each 0 or more, not {alpha}. "
                "For a weight per class, use class_weights."
            )
        return float(alpha[0]), float(alpha[1])
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be in 0..1, a (positive, negative) pair, or None for no weighting, not {alpha}")
    return float(alpha), 1.0 - float(alpha)


def check_same_shape(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"the input has shape {list(input.shape)} and the target {list(target.shape)}: "
            "they must be the same, because broadcasting would pair the wrong elements"
        )


def check_unit_range(values: Tensor, message: str) -> None:
    if is_plain_eager(values) and values.numel() and values.dtype != torch.bool:
        low, high = torch.stack(values.detach().aminmax()).tolist()
        # Mixing or resizing targets can round a hair past the ends.
        if low < -1e-6 or high > 1 + 1e-6:
            raise ValueError(f"{message}, but they run from {low:g} to {high:g}")


def checked_labels(
    logits: Tensor, targets: Tensor, class_weights: ClassWeights, *, background: bool
) -> tuple[Tensor, Tensor | None]:
    """int64 labels and a tensor of class weights, once their shapes are known to fit `logits`.

    `background` says whether column 0 of `logits` is the background.
    """
    if targets.is_floating_point():
        raise ValueError(
            f"targets must be integer labels, not {targets.dtype}. For one-hot or soft targets, use binary_focal_loss."
        )
    if logits.ndim == 0 or logits.shape[:-1] != targets.shape:
        raise ValueError(
            f"logits of shape {list(logits.shape)} need targets of shape {list(logits.shape[:-1])}, "
            f"not {list(targets.shape)}: classes go on the last axis, with one label for each row"
        )
    classes, layout = _classes(logits, background)
    if classes < 1:
        raise ValueError(f"logits of shape {list(logits.shape)} hold no object class: the last axis is {layout}")
    if class_weights is not None:
        class_weights = torch.as_tensor(class_weights, dtype=working_dtype(logits), device=logits.device).detach()
        if class_weights.shape != (classes,):
            raise ValueError(
                f"class_weights has shape {list(class_weights.shape)}, but the logits have {classes} object classes: "
                "give one weight for each, and none for the background"
            )
    return targets.long(), class_weights


def check_label_range(logits: Tensor, targets: Tensor, *_: Any, background: bool = False) -> None:
    classes, layout = _classes(logits, background)
    if is_plain_eager(logits) and targets.numel() and (highest := int(targets.max())) > classes:
        raise ValueError(
            f"targets hold the label {highest}, but the logits have only C = {classes} object classes "
            f"(their last axis is {layout}). Labels are 0 = background, 1..C = objects, negative = ignored."
        )


def _classes(logits: Tensor, background: bool) -> tuple[int, str]:
    """How many object classes the logits have, and their last axis in words."""
    if background:
        return logits.shape[-1] - 1, "the background and C classes"
    return logits.shape[-1], "C classes, with no background column"


def working_dtype(tensor: Tensor) -> torch.dtype:
    """Losses are computed and returned in float32, or in float64 for float64 input."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def widen(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def reduce(losses: Tensor, reduction: str) -> Tensor:
    """Reduce over every element. The mean of nothing is 0, so a batch with no objects does not spoil a run."""
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" and losses.numel() else losses.sum()
