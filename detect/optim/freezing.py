"""Which layers do not learn."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from detect.modeling.network import Network


def freeze(network: Network, to_stride: int, norm: bool, depthwise: bool) -> None:
    """Freeze the backbone as far as its features at `to_stride`; if asked, all batch norm and depthwise filters too.

    timm's models name their stages in many ways, so the early layers are found by what the early features depend on.
    Weights that are frozen already stay so.
    """
    width, height = network.size
    backbone, images = network.eval().backbone, torch.zeros(1, 3, height, width, device=network.device)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    # Some models also keep layers that their features never pass through, and DDP would wait for their gradients.
    learning = _used(network(images).values(), weights)
    if early := [index for index, stride in enumerate(backbone.strides) if stride <= to_stride]:
        learning -= _used([backbone.all_maps(images)[early[-1]]], weights)
    if norm:
        learning -= {weight for layer in _batch_norms(network) for weight in layer.parameters(recurse=False)}
    if depthwise:  # on a CPU, their weights' gradient costs 15 to 35 times their forward pass
        learning -= {weight for layer in backbone.modules() if _is_depthwise(layer) for weight in layer.parameters()}
    for weight in weights:
        weight.requires_grad_(weight in learning)


def split_batch_norms(network: nn.Module, all_frozen: bool) -> tuple[list[_BatchNorm], list[_BatchNorm]]:
    """The batch norms that update their statistics in training, and the frozen ones, which must not."""
    live: list[_BatchNorm] = []
    frozen: list[_BatchNorm] = []
    for layer in _batch_norms(network):
        is_frozen = all_frozen or (layer.affine and not layer.weight.requires_grad)
        (frozen if is_frozen else live).append(layer)
    return live, frozen


def _batch_norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def _is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels


def _used(outputs: Iterable[Tensor], weights: list[nn.Parameter]) -> set[nn.Parameter]:
    totals = [output.sum() for output in outputs if output.requires_grad]
    if not totals:
        return set()
    gradients = torch.autograd.grad(totals, weights, allow_unused=True)
    return {weight for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None}
