"""Hard negative mining (Liu et al., 2016): of the many background anchors, only the worst predicted are learnt from."""

import torch
from torch import Tensor

from detect.losses._fused import is_plain_eager
from detect.losses._gpu import with_gpu_kernel

# A ratio is counted in these parts, which hold decimals and small fractions exactly. In floats, ceil(1.1 * 50) is 56.
_PARTS = 720_720_000


def mined(losses: Tensor, targets: Tensor, ratio: float) -> Tensor:
    """[..., A] losses and labels -> 1 for the objects and each image's hardest background, and 0 for the rest."""
    if losses.ndim == 0:
        losses, targets = losses[None], targets[None]
    return _mined(losses, targets, round(min(ratio, targets.shape[-1]) * _PARTS), _PARTS)


@with_gpu_kernel("mined")
def _mined(losses: Tensor, targets: Tensor, numerator: int, denominator: int) -> Tensor:
    positive, background = targets > 0, targets == 0
    wanted = (positive.sum(-1, keepdim=True).clamp(min=1) * numerator + denominator - 1) // denominator
    losses = losses.masked_fill(~background, -1)
    if is_plain_eager(losses) and losses.is_cpu and wanted.numel():  # On a GPU, reading `wanted` would stall.
        order = losses.topk(min(targets.shape[-1], int(wanted.max()))).indices
    else:
        order = losses.argsort(descending=True)
    chosen = torch.arange(order.shape[-1], device=targets.device) < wanted
    return positive | (background & torch.zeros_like(background).scatter(-1, order, chosen))
