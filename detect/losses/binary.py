"""Focal loss against dense targets."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.losses._arguments import Alpha, check_same_shape, reduce, split_alpha, widen


def binary_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    gamma: float = 2.0,
    alpha: Alpha = 0.25,
    reduction: str = "mean",
    function: Callable[..., Tensor] | None = torch.sigmoid,
    **kwargs: Any,
) -> Tensor:
    check_same_shape(inputs, targets)
    positive, negative = split_alpha(alpha)
    x = widen(inputs)
    t = targets.to(x.dtype)
    if function is not torch.sigmoid:
        x = torch.logit(x if function is None else function(x, **kwargs), eps=1e-7)
    log_p, log_q = F.logsigmoid(x), F.logsigmoid(-x)
    miss = (t * log_q.exp() + (1 - t) * log_p.exp()).clamp(min=1e-30)
    return reduce(-(positive * t + negative * (1 - t)) * miss**gamma * (t * log_p + (1 - t) * log_q), reduction)
