"""Small layers that several parts of the network use."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1) -> nn.Sequential:
    """Convolution, group norm and ReLU. Group norm works the same for any batch, level or number of devices."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False),
        nn.GroupNorm(outputs // 8, outputs),
        nn.ReLU(inplace=True),
    )


class ChannelsLastGELU(nn.Module):
    """GELU. torch's quick CPU kernel takes only contiguous tensors, which a channels-last one is once permuted."""

    def forward(self, values: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and values.is_contiguous(memory_format=torch.channels_last):
            return F.gelu(values.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return F.gelu(values)
