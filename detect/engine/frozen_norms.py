"""Training through frozen batch norm without running it: it is only a scale and a shift of its convolution's output."""

from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor, nn

from detect.inference.fold import conv_norm_pairs, what_follows_norm
from detect.modeling.network import Network


@torch.no_grad()
def skip_frozen_norms(network: Network, frozen: Collection[nn.Module]) -> None:
    """Have the backbone's convolutions do the work of their `frozen` norms. The weights and their names stay."""
    if not frozen:
        return
    for conv, _, norm in conv_norm_pairs(network.eval(), network.probe_backbone):
        if norm in frozen and norm.affine and type(conv) is nn.Conv2d and conv.bias is None:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            shift = norm.bias - scale * norm.running_mean
            conv.forward = partial(_scaled_conv, conv, scale[:, None, None, None], shift)  # type: ignore[method-assign]
            norm.forward = what_follows_norm(norm).forward


def _scaled_conv(conv: nn.Conv2d, scale: Tensor, shift: Tensor, input: Tensor) -> Tensor:
    return conv._conv_forward(input, conv.weight * scale, shift)
