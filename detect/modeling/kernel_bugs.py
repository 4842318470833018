"""Steering training round the bugs in torch's kernels that give wrong gradients or corrupt memory."""

from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is the quickest, but on MPS batch norm's gradients are wrong in it (pytorch #175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def move_to(network: Module, device: torch.device) -> Module:
    """`network.to(device)` in its memory format. torch's own refuses a network that also has 3-D convolutions."""
    for tensor in (*network.to(device).parameters(), *network.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=memory_format(device))
    return network


def guard_convolutions(network: nn.Module) -> None:
    """Make each strided convolution of a network on the CPU safe to train. Its weights and results stay the same."""
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or max(layer.stride) == 1:
            continue
        if layer.kernel_size == (1, 1) and layer.padding == (0, 0):
            layer.register_forward_pre_hook(partial(_subsample, stride=layer.stride))
            layer.stride = (1, 1)
        else:
            layer.forward = partial(_in_float32_if_narrow, layer)  # type: ignore[method-assign]


def _subsample(_: nn.Module, inputs: tuple[Tensor], stride: tuple[int, ...]) -> Tensor:
    """Take a 1 x 1 convolution's stride by slicing. With few channels, oneDNN's own overruns its workspace (#6035)."""
    return inputs[0][..., :: stride[0], :: stride[1]]


def _in_float32_if_narrow(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """In bfloat16, a strided convolution that leaves a single column gets a garbage weight gradient in torch 2.14."""
    forward = type(layer).forward
    if min(features.shape[-2:]) > max(layer.stride) or not torch.is_autocast_enabled("cpu"):
        return forward(layer, features)
    with torch.autocast("cpu", enabled=False):
        result = forward(layer, features.float())
    return result.to(torch.get_autocast_dtype("cpu"))
