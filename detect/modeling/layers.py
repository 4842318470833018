"""Small layers that several parts of the network use."""

from typing import Literal

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

Norm = Literal["layer", "group"]


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1, norm: Norm = "group"
) -> nn.Sequential:
    """Convolution, normalisation and ReLU. Either norm works the same for any batch, level or number of devices.

    Group norm takes its statistics from the whole map. Layer norm takes them from each cell alone, so a cell gives the
    same output in a crop as in the whole photo.
    """
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False),
        nn.GroupNorm(outputs // 8, outputs) if norm == "group" else LayerNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ChannelsLastGELU(nn.Module):
    """GELU. torch's quick CPU kernel takes only contiguous tensors, which a channels-last one is once permuted."""

    def forward(self, values: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and values.is_contiguous(memory_format=torch.channels_last):
            return F.gelu(values.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return F.gelu(values)


class OneDNNLinear(nn.Linear):
    """A linear layer. torch gives float32 products to MKL, which takes twice as long as oneDNN on AMD's processors."""

    def forward(self, values: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.is_grad_enabled() or not _goes_to_mkl(values):
            return super().forward(values)
        return super().forward(values.to_mkldnn()).to_dense()


def _goes_to_mkl(values: Tensor) -> bool:
    is_float32 = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_float32 and values.is_cpu and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
