"""The losses as Triton kernels. A GPU spends its time on launches, so each pass is a single one.

A kernel stores the losses; or, given the upstream `grad`, works the same formula again and stores the gradient. That
moves fewer bytes than keeping the slope would, and nothing is held between the passes. A label or a target that is out
of range gives NaN. Only what Triton's interpreter has is used, so that the kernels can be tested with no GPU.
"""

# Triton reads a kernel's annotations as its own types.
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024  # elements for each program
_WARP_BLOCK = 512  # for each warp of the softmax kernel
_MINING_BLOCK = 8192
_TINY = tl.constexpr(1.1754943508222875e-38)  # the least normal float32
_INF = tl.constexpr(float("inf"))

Alpha = tuple[float, float]


def sigmoid(
    logits: Tensor,
    labels: Tensor,
    gamma: float,
    alpha: Alpha,
    weights: Tensor | None,
    summed: bool,
    quality: Tensor | None = None,
    *,
    grad: Tensor | None,
) -> Tensor:
    """Sigmoid focal loss of [..., C] `logits`; or, given each anchor's `quality`, quality focal loss."""
    settings = float(gamma), *alpha, logits.shape[-1], gamma == 2
    return _launch(_sigmoid_kernel, logits, grad, summed, (labels, quality, weights), settings)


def binary(
    logits: Tensor, targets: Tensor, gamma: float, alpha: Alpha, reduction: str, *, grad: Tensor | None
) -> Tensor:
    """Focal loss against dense `targets`."""
    scale = 1 / logits.numel() if reduction == "mean" else 1.0
    settings = float(gamma), scale * alpha[0], scale * alpha[1], gamma == 2
    return _launch(_binary_kernel, logits, grad, reduction != "none", (targets,), settings)


def softmax(
    logits: Tensor,
    labels: Tensor,
    gamma: float,
    alpha: Alpha,
    weights: Tensor | None,
    summed: bool,
    *,
    grad: Tensor | None,
) -> Tensor:
    """Softmax focal loss of [..., C + 1] `logits`."""
    columns = logits.shape[-1]
    width = 1 << (columns - 1).bit_length()
    settings = float(gamma), *alpha, columns, width, gamma == 2
    # A row's own sums are repeated by every warp that shares the row, so a narrow one is left to a single warp.
    rows, warps = max(1, _WARP_BLOCK // width), min(8, max(1, width // _WARP_BLOCK))
    return _launch(_softmax_kernel, logits, grad, summed, (labels, weights), settings, labels, rows, warps)


def log_cosh(input: Tensor, target: Tensor, beta: float, reduction: str, *, grad: Tensor | None) -> Tensor:
    scale = 1 / input.numel() if reduction == "mean" else 1.0
    return _launch(_log_cosh_kernel, input, grad, reduction != "none", (target,), (float(beta), scale))


def mined(losses: Tensor, labels: Tensor, numerator: int, denominator: int, *, grad: None) -> Tensor:
    """1 for the anchors [..., A] that hard negative mining keeps, and 0 for the rest. A program takes an image."""
    out, anchors = losses.new_empty(losses.shape), losses.shape[-1]
    pointers = out, losses.contiguous(), labels.contiguous()
    with torch.cuda.device(losses.get_device()):
        _mining_kernel[(losses.numel() // anchors,)](
            *pointers, numerator, denominator, anchors, _MINING_BLOCK, num_warps=16
        )
    return out


def _launch(
    kernel: Any,
    input: Tensor,
    grad: Tensor | None,
    summed: bool,
    tensors: tuple[Tensor | None, ...],
    settings: tuple[Any, ...],
    items: Tensor | None = None,
    block: int = _BLOCK,
    warps: int = 4,
) -> Tensor:
    """The losses, their sum or the gradient. There is a loss for each element of `items`, or else of `input`."""
    items = input if items is None else items
    count = items.numel()
    programs = -(-count // block)
    if grad is not None:
        out = input.new_empty(input.shape)
    else:
        out = input.new_empty(items.shape if not summed else (programs,) if programs > 1 else (), dtype=torch.float32)
    pointers = [None if tensor is None else tensor.contiguous() for tensor in (input, grad, *tensors)]
    with torch.cuda.device(input.get_device()):
        kernel[(programs,)](out, *pointers, *settings, count, summed, block, num_warps=warps)
    return out.sum() if grad is None and summed and programs > 1 else out


# The number of classes is kept from the compiler. Knowing it, the compiler would count columns in pairs of 16-bit
# numbers, and CUDA 12.8's assembler adds those wrongly on an H100.
@triton.jit(do_not_specialize=["classes"])
def _sigmoid_kernel(
    out, logits, grad, labels, qualities, weights, gamma, of_positives, of_negatives,
    classes, SQUARED: tl.constexpr, count, SUMMED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    places, inside = _places(count, BLOCK)
    # Dividing 64-bit numbers is slow, so only the block's start is.
    start = tl.program_id(0).to(tl.int64) * BLOCK
    within = (start % classes).to(tl.int32) + tl.arange(0, BLOCK)
    rows, columns = start // classes + within // classes, within % classes
    label = tl.load(labels + rows, inside, other=-1)
    positive = label == columns + 1

    if qualities is None:
        yes = positive.to(tl.float32)
    else:
        yes = _in_unit_range(tl.load(qualities + rows, positive, other=0).to(tl.float32))
    weight = tl.where(positive, of_positives, of_negatives)
    if weights is not None:
        weight *= tl.load(weights + columns, positive, other=1)
    x = tl.load(logits + places, inside).to(tl.float32)
    x = tl.where(label < 0, -_INF, _nan_where(label > classes, x))  # −inf has a loss and a slope of exactly 0
    losses, slopes = _focal(x, yes, gamma, SQUARED, qualities is not None)
    _store(out, grad, places, inside, weight * losses, weight * slopes, SUMMED)


@triton.jit
def _binary_kernel(
    out, logits, grad, targets, gamma, of_positives, of_negatives,
    SQUARED: tl.constexpr, count, SUMMED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    places, inside = _places(count, BLOCK)
    yes = _in_unit_range(tl.load(targets + places, inside).to(tl.float32))
    weight = yes * of_positives + (1 - yes) * of_negatives
    losses, slopes = _focal(tl.load(logits + places, inside).to(tl.float32), yes, gamma, SQUARED, False)
    _store(out, grad, places, inside, weight * losses, weight * slopes, SUMMED)


@triton.jit
def _softmax_kernel(
    out, logits, grad, labels, weights, gamma, of_positives, of_negatives,
    COLUMNS: tl.constexpr, WIDTH: tl.constexpr, SQUARED: tl.constexpr, count, SUMMED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows, inside = _places(count, BLOCK)
    label = tl.load(labels + rows, inside, other=-1)
    columns = tl.arange(0, WIDTH)[None, :]
    places, is_real = rows[:, None] * COLUMNS + columns, inside[:, None] & (columns < COLUMNS)
    x = tl.load(logits + places, is_real & (label >= 0)[:, None], other=-_INF).to(tl.float32)

    # The log-odds against the true class come from the other classes alone, so 1 − p is exact however near 1 p is.
    is_true = columns == label[:, None]
    others = tl.where(is_true, -_INF, x)
    top = tl.max(others, 1)
    top = tl.where(top == -_INF, 0.0, top)
    shares = _exp(others - top[:, None])
    rest = tl.sum(shares, 1)
    odds = top - tl.sum(tl.where(is_true, x, 0.0), 1) + tl.log(rest)
    losses, slopes = _focal(_nan_where(label >= COLUMNS, odds), tl.zeros_like(odds), gamma, SQUARED, False)

    weight = tl.where(label > 0, of_positives, of_negatives)
    if weights is not None:
        weight *= tl.load(weights + label - 1, (label > 0) & (label < COLUMNS), other=1)
    if grad is None:
        _store(out, grad, rows, inside, weight * losses, slopes, SUMMED)
    else:
        slopes *= weight * _upstream(grad, rows, inside, SUMMED)
        of_odds = tl.where(is_true, -1.0, shares / tl.maximum(rest, _TINY)[:, None])
        tl.store(out + places, slopes[:, None] * of_odds, is_real)


@triton.jit
def _log_cosh_kernel(out, inputs, grad, targets, beta, scale, count, SUMMED: tl.constexpr, BLOCK: tl.constexpr):
    places, inside = _places(count, BLOCK)
    e = (tl.load(inputs + places, inside).to(tl.float32) - tl.load(targets + places, inside).to(tl.float32)) / beta
    size = tl.abs(e)
    decay = _exp(-2 * size)
    # Near 0 the exponential form cancels, and this Padé approximant is good to 1e-8.
    tanh = tl.where(size < 0.125, size * (15 + e * e) / (15 + 6 * e * e), (1 - decay) / (1 + decay))
    near = -0.5 * _log1p(-tanh * tanh)
    losses = tl.where(size < 1, near, size + _log1p(decay) - 0.6931471805599453)
    _store(out, grad, places, inside, scale * beta * losses, scale * tl.where(e < 0, -tanh, tanh), SUMMED)


@triton.jit(do_not_specialize=["numerator", "anchors"])
def _mining_kernel(out, losses, labels, numerator, denominator, anchors, BLOCK: tl.constexpr):
    image = tl.program_id(0).to(tl.int64) * anchors
    out, losses, labels = out + image, losses + image, labels + image
    # Floats of 0 or more rank as their bits do. Until the last loop `out` holds those of the background, or else −1.
    keys = out.to(tl.pointer_type(tl.int32))
    positives = 0
    for start in range(0, anchors, BLOCK):
        places = start + tl.arange(0, BLOCK)
        label = tl.load(labels + places, places < anchors, other=0)
        bits = tl.abs(tl.load(losses + places, places < anchors)).to(tl.int32, bitcast=True)
        tl.store(keys + places, tl.where(label == 0, bits, -1), places < anchors)
        positives += tl.sum((label > 0).to(tl.int32))
    tl.debug_barrier()
    wanted = (tl.maximum(positives, 1).to(tl.int64) * numerator + denominator - 1) // denominator

    # The key of the last anchor that is wanted, found one bit at a time. That is quicker than sorting them all.
    cutoff, above = 0, 0
    for step in range(31):
        trial = cutoff | (1 << (30 - step))
        counts = tl.zeros([BLOCK], tl.int32)
        for start in range(0, anchors, BLOCK):
            places = start + tl.arange(0, BLOCK)
            counts += (tl.load(keys + places, places < anchors, other=-1) >= trial).to(tl.int32)
        count = tl.sum(counts)
        cutoff, above = tl.where(count >= wanted, trial, cutoff), tl.where(count >= wanted, above, count)
    tl.debug_barrier()

    for start in range(0, anchors, BLOCK):
        places = start + tl.arange(0, BLOCK)
        key = tl.load(keys + places, places < anchors, other=-1)
        ties = (key == cutoff).to(tl.int32)  # The first of these fill the places that are left.
        is_hard = (key > cutoff) | ((key == cutoff) & (above + tl.cumsum(ties, 0) <= wanted))
        is_object = tl.load(labels + places, places < anchors, other=0) > 0
        tl.store(out + places, (is_hard | is_object).to(tl.float32), places < anchors)
        above += tl.sum(ties)


@triton.jit
def _focal(x, yes, gamma, SQUARED: tl.constexpr, BY_GAP: tl.constexpr):
    """miss^γ · BCE, and its slope. `miss` is the chance of a wrong answer; or with BY_GAP, |p − yes|."""
    small = _exp(-tl.abs(x))
    likely, tail = 1 / (1 + small), _log1p(small)
    p, q = tl.where(x > 0, likely, small * likely), tl.where(x > 0, small * likely, likely)
    cost_if_no, cost_if_yes = tl.where(x > 0, x, 0.0) + tail, tl.where(x > 0, 0.0, -x) + tail
    no = 1 - yes
    entropy = tl.where(no == 0, 0.0, no * cost_if_no) + tl.where(yes == 0, 0.0, yes * cost_if_yes)
    gap = no * p - yes * q
    if BY_GAP:
        miss, direction = tl.abs(gap), (gap > 0).to(tl.float32) - (gap < 0).to(tl.float32)
    else:
        miss, direction = no * p + yes * q, no - yes
    miss = tl.maximum(miss, _TINY)
    if SQUARED:
        focus = miss * miss
    else:
        log_miss = tl.where(yes == 0, -cost_if_yes, tl.where(no == 0, -cost_if_no, tl.log(miss)))
        focus = _exp(gamma * tl.maximum(log_miss, -1e30))  # finite, since gamma may be 0
    return focus * entropy, focus * (gap + gamma * entropy * (p * q * direction / miss))


@triton.jit
def _exp(x):
    """For x <= 0. Triton's own loses a bit each time that x doubles, so whole powers of 2 are taken out first."""
    x = tl.where(x < -200, -200.0, x)
    whole = tl.floor(x * 1.4426950408889634 + 0.5)
    # log 2 is in two parts, of which the first is short enough for its product to be exact.
    return tl.exp2(whole) * tl.exp(x - whole * 0.693359375 + whole * 2.1219444005469057e-4)


@triton.jit
def _log1p(x):
    total = 1 + x
    return tl.log(total) + (x - (total - 1)) / total  # The second term gives back what the sum rounded away.


@triton.jit
def _in_unit_range(x):
    return _nan_where((x < -1e-6) | (x > 1 + 1e-6), x)


@triton.jit
def _nan_where(is_wrong, x):
    return tl.where(is_wrong, float("nan"), x)


@triton.jit
def _places(count, BLOCK: tl.constexpr):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return places, places < count


@triton.jit
def _upstream(grad, places, inside, SUMMED: tl.constexpr):
    return tl.load(grad) if SUMMED else tl.load(grad + places, inside)


@triton.jit
def _store(out, grad, places, inside, losses, slopes, SUMMED: tl.constexpr):
    if grad is not None:  # Half precision is rounded to only here, after any loss scaling.
        tl.store(out + places, slopes * _upstream(grad, places, inside, SUMMED), inside)
    elif SUMMED:
        tl.store(out + tl.program_id(0), tl.sum(tl.where(inside, losses, 0.0)))
    else:
        tl.store(out + places, losses, inside)
