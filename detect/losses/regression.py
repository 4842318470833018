"""Smooth regression losses: quadratic near zero like MSE, and linear far from it like MAE.

Each is `beta * f((input - target) / beta)`, so `beta` is the size of error at which one gives way to the other.
XTanh and XSigmoid are from github.com/tuantle/regression-losses-pytorch. Those two are not convex.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from detect.losses._arguments import check_reduction, check_same_shape, reduce, widen
from detect.losses._fused import Result, evaluate, fits_in_cache, in_chunks
from detect.losses._gpu import with_gpu_kernel

# Past this, tanh is 1 and log cosh is a straight line, even in float64.
_STRAIGHT = 20.0


def log_cosh_loss(input: Tensor, target: Tensor, *, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    """log cosh e, whose derivative is tanh e. `input` and `target` have one shape."""
    _check(beta, reduction)
    return _log_cosh_loss(input, target, beta, reduction)


def xtanh_loss(input: Tensor, target: Tensor, *, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    """e · tanh e. `input` and `target` have one shape."""
    _check(beta, reduction)
    return _loss(_xtanh, _xtanh_step, input, target, beta, reduction)


def xsigmoid_loss(input: Tensor, target: Tensor, *, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    """2e / (1 + exp(−e)) − e, which is e · tanh(e / 2): XTanh with twice the `beta`."""
    _check(beta, reduction)
    return _loss(_xtanh, _xtanh_step, input, target, 2 * beta, reduction)


class _RegressionLoss(nn.Module):
    def __init__(self, beta: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        _check(beta, reduction)
        self.beta = beta
        self.reduction = reduction

    def extra_repr(self) -> str:
        return f"beta={self.beta}, reduction={self.reduction!r}"


class LogCoshLoss(_RegressionLoss):
    """`log_cosh_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return log_cosh_loss(input, target, beta=self.beta, reduction=self.reduction)


class XTanhLoss(_RegressionLoss):
    """`xtanh_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return xtanh_loss(input, target, beta=self.beta, reduction=self.reduction)


class XSigmoidLoss(_RegressionLoss):
    """`xsigmoid_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return xsigmoid_loss(input, target, beta=self.beta, reduction=self.reduction)


def _check(beta: float, reduction: str) -> None:
    check_reduction(reduction)
    if not 0 < beta < math.inf:
        raise ValueError(f"beta must be a finite number above 0, not {beta}")


def _fits_gpu_kernel(input: Tensor, target: Tensor, *_: object) -> bool:
    return input.shape == target.shape and not target.requires_grad and target.dtype != torch.float64


# XTanh has no such kernel: its formula is quicker than Triton's launches.
@with_gpu_kernel("log_cosh", fits=_fits_gpu_kernel)
def _log_cosh_loss(input: Tensor, target: Tensor, beta: float, reduction: str) -> Tensor:
    return _loss(_log_cosh, _log_cosh_step, input, target, beta, reduction)


def _loss(
    term: Callable[[Tensor, float], Tensor],
    step: Callable[[Tensor, float], Tensor],
    input: Tensor,
    target: Tensor,
    beta: float,
    reduction: str,
) -> Tensor:
    """One loss, given as a differentiable `term` and as a `step` that overwrites the errors with their slopes."""
    check_same_shape(input, target)

    def formula(input: Tensor, target: Tensor) -> Tensor:
        return reduce(term(widen(input) - widen(target), beta), reduction)

    def kernel(input: Tensor, target: Tensor) -> Result:
        work = (widen(input) - widen(target)).contiguous()
        losses = in_chunks(lambda errors: step(errors, beta), work, summed=reduction != "none")
        return (losses.div_(work.numel()), work, 1 / work.numel()) if reduction == "mean" else (losses, work, 1.0)

    # XTanh's formula is two calls, which nothing beats while the input fits in the cache.
    if target.requires_grad or (term is _xtanh and fits_in_cache(input)):
        return formula(input, target)
    return evaluate(kernel, formula, input, target)


def _log_cosh(errors: Tensor, beta: float) -> Tensor:
    e = errors / beta
    straight = e.abs() > _STRAIGHT
    # cosh e − 1 = 2 sinh²(e / 2) keeps small errors, which cosh itself rounds away.
    curve = torch.log1p(2 * torch.sinh(e.masked_fill(straight, 0) / 2) ** 2)
    return beta * torch.where(straight, e.abs() - math.log(2), curve)


def _xtanh(errors: Tensor, beta: float) -> Tensor:
    return errors * torch.tanh(errors if beta == 1 else errors / beta)


def _log_cosh_step(errors: Tensor, beta: float) -> Tensor:
    size = (errors if beta == 1 else errors.div_(beta)).abs()
    tanh = errors.tanh_()
    # Two exact forms of log cosh e in terms of tanh e, each used where it does not cancel.
    square = tanh.square().clamp_(max=0.9)
    near = square.div_(2 - square).atanh_()
    far = size - tanh.abs().add_(1).log_()
    losses = torch.where(size < 1, near, far)
    return losses if beta == 1 else losses.mul_(beta)


def _xtanh_step(errors: Tensor, beta: float) -> Tensor:
    tanh = errors.tanh() if beta == 1 else errors.div(beta).tanh_()
    losses = errors * tanh
    # tanh e + e · (1 − tanh² e)
    errors.mul_(tanh.square().sub_(1))
    torch.sub(tanh, errors, alpha=1 / beta, out=errors)
    return losses
