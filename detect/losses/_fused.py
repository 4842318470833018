"""The hand-tuned path on a CPU: a loss and its gradient made in one pass, with the plain formula behind it.

Each loss has a *formula*, ordinary differentiable tensor code, and a *kernel*, which works in place and returns the
derivative with the value. Plain eager calls on a CPU take the kernel. Anything that traces, transforms or
differentiates twice takes the formula. So does any other device, unless `_gpu.py` has taken the call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# A kernel returns (value, slope, factor), and d value / d input is slope * factor. The slope has the input's shape
# and the backward pass overwrites it. The factor broadcasts against it and is applied then, which saves a pass.
Result = tuple[Tensor, Tensor, Tensor | float]

_CHUNK = 1 << 17  # elements that each thread works on at a time, so that a kernel's temporaries stay in cache
_SMALL = 1 << 13


def is_small(tensor: Tensor) -> bool:
    """Whether the number of calls matters more than the number of passes over this tensor."""
    return tensor.numel() <= _SMALL


def fits_in_cache(tensor: Tensor) -> bool:
    return tensor.numel() <= _CHUNK


def is_transformed() -> bool:
    """Whether this call is under a `torch.func` transform or forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_traced(tensor: Tensor) -> bool:
    """Whether the tensor stands for others, or something is recording the operators of this call."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or is_transformed()
        or tensor.is_meta
        or type(tensor) not in (Tensor, torch.nn.Parameter)
    )


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def is_plain_eager(tensor: Tensor) -> bool:
    """Whether values can be read and buffers overwritten: the tensor is real and nothing is recording the call."""
    return not (is_traced(tensor) or is_capturing(tensor))


def is_batched(grad: Tensor) -> bool:
    """Whether an upstream gradient stands for several, as in a vectorised Jacobian."""
    return is_traced(grad) or torch._C._functorch.is_legacy_batchedtensor(grad)


def evaluate(kernel: Callable[..., Result], formula: Callable[..., Tensor], input: Tensor, *rest: Any) -> Tensor:
    """`formula(input, *rest)`, by way of `kernel(input, *rest)` where that is possible. Only `input` has a gradient."""
    if is_traced(input) or not input.is_cpu or input.numel() == 0:
        return formula(input, *rest)
    if input.requires_grad and torch.is_grad_enabled():
        return _Fused.apply(input, kernel, formula, rest)
    return kernel(input, *rest)[0]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, kernel: Any, formula: Any, rest: tuple[Any, ...]) -> Tensor:
        value, ctx.slope, ctx.factor = kernel(input, *rest)
        ctx.kernel, ctx.formula = kernel, formula
        save_arguments(ctx, input, rest)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        input, *rest = saved_arguments(ctx)
        # The slope becomes the gradient, so only one buffer of that size ever exists.
        slope, ctx.slope = ctx.slope, None
        if torch.is_grad_enabled():
            return through_formula(ctx.formula, input, rest, grad), None, None, None
        if slope is None:
            slope = ctx.kernel(input, *rest)[1]
        scale = (grad.unsqueeze(-1) if 0 < grad.ndim < slope.ndim else grad) * ctx.factor
        if is_batched(grad):
            return slope * scale, None, None, None
        # Half precision is rounded to only now, after any loss scaling, so that small gradients survive.
        out = slope if slope.dtype == input.dtype else torch.empty_like(slope, dtype=input.dtype)
        return torch.mul(slope, scale, out=out), None, None, None


def save_arguments(ctx: Any, input: Tensor, rest: tuple[Any, ...]) -> None:
    """Keep a loss's arguments for the backward pass, the tensors among them as autograd wants."""
    ctx.settings = [None if isinstance(item, Tensor) else item for item in rest]
    ctx.save_for_backward(input, *[item if isinstance(item, Tensor) else None for item in rest])


def saved_arguments(ctx: Any) -> list[Any]:
    pairs = zip([None, *ctx.settings], ctx.saved_tensors, strict=True)
    return [setting if tensor is None else tensor for setting, tensor in pairs]


def through_formula(formula: Callable[..., Tensor], input: Tensor, rest: list[Any], grad: Tensor) -> Tensor:
    """The input's gradient, as autograd finds it. It can be differentiated again, if gradients are enabled."""
    twice = torch.is_grad_enabled()
    with torch.enable_grad():
        alias = input.view_as(input)  # keeps hooks on the input from firing twice
        return torch.autograd.grad(formula(alias, *rest), alias, grad, create_graph=twice)[0]


def in_chunks(step: Callable[..., Tensor], work: Tensor, *others: Tensor, summed: bool) -> Tensor:
    """Run an elementwise `step`, which returns losses and overwrites its first argument with their slopes.

    `work` is contiguous and `others` have its shape. Returns the losses, or their sum.
    """
    size = _CHUNK * torch.get_num_threads()
    if work.numel() <= size:
        losses = step(work, *others)
        return losses.sum() if summed else losses
    chunks = zip(work.view(-1).split(size), *[other.reshape(-1).split(size) for other in others], strict=True)
    if summed:
        return torch.stack([step(*chunk).sum() for chunk in chunks]).sum()
    losses = torch.empty_like(work)
    for out, chunk in zip(losses.view(-1).split(size), chunks, strict=True):
        out.copy_(step(*chunk))
    return losses


def workspace(input: Tensor) -> Tensor:
    """A contiguous copy of `input`, in float32 or wider, for a kernel to turn into the slope."""
    dtype = torch.float64 if input.dtype == torch.float64 else torch.float32
    return input.to(dtype, memory_format=torch.contiguous_format, copy=True)
