"""Sending a loss to its Triton kernel, where it can take one."""

import math
import warnings
from collections.abc import Callable
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from detect.losses._fused import is_batched, is_capturing, is_traced, save_arguments, saved_arguments, through_formula

Loss = Callable[..., Tensor]

DEVICE_TYPE = "cuda"
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def with_gpu_kernel(
    name: str, check: Callable[..., None] | None = None, fits: Callable[..., bool] | None = None
) -> Callable[[Loss], Loss]:
    """Let the function `name` of `_triton.py` stand in for a loss that has the same arguments.

    Args:
        check: given those arguments, raises if their values are wrong. A kernel gives NaN for such values, so on a GPU
            they are looked at only after a NaN.
        fits: given them, says whether the kernel can take them.
    """

    def decorate(loss: Loss) -> Loss:
        @wraps(loss)
        def dispatch(input: Tensor, *rest: Any) -> Tensor:
            if not _takes(input) or (fits and not fits(input, *rest)):
                if check:
                    check(input, *rest)
                return loss(input, *rest)
            launch = getattr(kernels(), name)
            if input.requires_grad and torch.is_grad_enabled():
                value = _Launched.apply(input, launch, loss, rest)
            else:
                value = launch(input, *rest, grad=None)
            if check and not is_capturing(input) and math.isnan((value.detach().sum() if value.ndim else value).item()):
                check(input, *rest)
            return value

        return dispatch

    return decorate


@cache
def kernels() -> Any:
    """The module of kernels; or None without Triton, or where it cannot run them, as with no C compiler."""
    if not find_spec("triton"):
        return None
    try:
        from detect.losses import _triton

        one = torch.ones(1, dtype=torch.float32, device=DEVICE_TYPE)
        _triton.log_cosh(one, one, 1.0, "sum", grad=None)
    except Exception as error:  # Its compiler, its driver and the C compiler each raise their own kinds.
        warnings.warn(f"detect.losses uses its slower formulas, since Triton cannot run here: {error}", stacklevel=1)
        return None
    return _triton


def _takes(input: Tensor) -> bool:
    if is_traced(input) or input.device.type != DEVICE_TYPE:
        return False
    return input.dtype in _DTYPES and input.numel() > 0 and kernels() is not None


class _Launched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, launch: Loss, formula: Loss, rest: tuple[Any, ...]) -> Tensor:
        ctx.launch, ctx.formula = launch, formula
        save_arguments(ctx, input, rest)
        return launch(input, *rest, grad=None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        input, *rest = saved_arguments(ctx)
        if torch.is_grad_enabled() or is_batched(grad):
            return through_formula(ctx.formula, input, rest, grad), None, None, None
        return ctx.launch(input, *rest, grad=grad), None, None, None
