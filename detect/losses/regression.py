"""Smooth regression losses."""

import torch
from torch import Tensor, nn

from detect.losses._arguments import check_reduction, check_same_shape, reduce, widen


def _error(input: Tensor, target: Tensor, beta: float, reduction: str) -> Tensor:
    check_same_shape(input, target)
    check_reduction(reduction)
    if not beta > 0:
        raise ValueError(f"beta must be above 0, not {beta}")
    return widen(input) - widen(target)


def log_cosh_loss(input: Tensor, target: Tensor, *, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    e = _error(input, target, beta, reduction) / beta
    return reduce(beta * (torch.log1p(2 * torch.sinh(e.clamp(-20, 20) / 2) ** 2) + (e.abs() - 20).relu()), reduction)


def xtanh_loss(input: Tensor, target: Tensor, *, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    e = _error(input, target, beta, reduction)
    return reduce(e * torch.tanh(e / beta), reduction)


def xsigmoid_loss(input: Tensor, target: Tensor, *, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    return xtanh_loss(input, target, beta=2 * beta, reduction=reduction)


class _RegressionLoss(nn.Module):
    def __init__(self, beta: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        self.beta = beta
        self.reduction = reduction


class LogCoshLoss(_RegressionLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return log_cosh_loss(input, target, beta=self.beta, reduction=self.reduction)


class XTanhLoss(_RegressionLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return xtanh_loss(input, target, beta=self.beta, reduction=self.reduction)


class XSigmoidLoss(_RegressionLoss):
    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return xsigmoid_loss(input, target, beta=self.beta, reduction=self.reduction)
