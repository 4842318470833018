"""Which layers do not learn."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from detect.modeling.network import Network


def batch_norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def freeze(network: Network, to_stride: int, norm: bool, depthwise: bool) -> list[_BatchNorm]:
    """Freeze the backbone as far as its features at `to_stride`; if asked, all batch norm and depthwise filters too.

    Returns the batch norms that must stay in evaluation mode. timm's models name their stages in many ways, so the
    early layers are found by what the early features depend on.
    """
    width, height = network.size
    images, weights = network.anchors.new_zeros(1, 3, height, width), list(network.eval().parameters())
    # Some models also keep layers that their features never pass through, and DDP would wait for their gradients.
    learning = _used(network(images), weights)
    body = network.backbone.body
    if early := [index for index, stride in enumerate(body.feature_info.reduction()) if stride <= to_stride]:
        learning -= _used([body(images)[early[-1]]], weights)
    if norm:
        learning -= {weight for layer in batch_norms(network) for weight in layer.parameters(recurse=False)}
    if depthwise:  # on a CPU, their weights' gradient costs 15 to 35 times their forward pass
        filters = [
            layer for layer in body.modules() if isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels
        ]
        learning -= {weight for layer in filters for weight in layer.parameters()}
    for weight in weights:
        weight.requires_grad_(weight in learning)
    return [layer for layer in batch_norms(network) if norm or (layer.affine and layer.weight not in learning)]


def _used(outputs: Iterable[Tensor], weights: list[nn.Parameter]) -> set[nn.Parameter]:
    gradients = torch.autograd.grad([output.sum() for output in outputs], weights, allow_unused=True)
    return {weight for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None}
