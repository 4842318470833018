"""What is particular to the Triton kernels. The other files' tests run through them too."""

import math
import sys
from fractions import Fraction
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from detect import losses
from detect.losses import _gpu
from detect.losses._mining import mined

LABELLED = [losses.sigmoid_focal_loss, losses.softmax_focal_loss, losses.quality_focal_loss]
DENSE = [losses.binary_focal_loss, losses.log_cosh_loss]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def case(loss, shape, device):
    """The loss of an input alone, and that input."""
    input = 3 * torch.randn(shape, device=device)
    if loss in DENSE:
        target = torch.rand_like(input)
        return lambda x, **settings: loss(x, target.to(x.dtype), **settings), input
    classes = shape[-1] - (loss is losses.softmax_focal_loss)
    labels, weights = torch.randint(-1, classes + 1, shape[:-1], device=device), torch.rand(classes, device=device)
    quality = [torch.rand(shape[:-1], device=device)] * (loss is losses.quality_focal_loss)
    return lambda x, **settings: loss(x, labels, *quality, class_weights=weights, **settings), input


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("shape", [(3, 200, 7), (3, 1100)])
@pytest.mark.parametrize("loss", LABELLED + DENSE)
def test_many_blocks_give_the_float64_result(triton_device, loss, shape, reduction):
    function, input = case(loss, shape, triton_device)
    exact = input.double().requires_grad_()
    value, expected = function(input.requires_grad_(), reduction=reduction), function(exact, reduction=reduction)
    upstream = torch.rand_like(value)
    for _ in range(2):
        value.backward(upstream, retain_graph=True)
    expected.backward(2 * upstream.double())
    assert_close(value, expected.float(), rtol=1e-5, atol=1e-6)
    assert_close(input.grad, exact.grad.float(), rtol=1e-5, atol=2e-6 * exact.grad.abs().max())


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("columns", [2, 3, 4, 6, 12, 20, 21, 32, 80, 81, 1000, 1204])
@pytest.mark.parametrize("loss", LABELLED)
def test_each_class_count_compiles_rightly_on_cuda(loss, columns, dtype):
    """The interpreter cannot show a compiler's faults, and each width can be compiled differently."""
    function, input = case(loss, (512, columns), "cuda")
    input = input.to(dtype).requires_grad_()
    exact = input.detach().double().requires_grad_()
    assert_close(function(input, reduction="none"), function(exact, reduction="none").float(), rtol=1e-5, atol=1e-6)
    function(input, reduction="sum").backward()
    function(exact, reduction="sum").backward()
    assert_close(input.grad, exact.grad.to(dtype))


@pytest.mark.parametrize("loss", LABELLED + DENSE)
def test_second_derivatives_and_batched_gradients(triton_device, loss):
    function, input = case(loss, (3, 4), triton_device)
    each = partial(function, reduction="none")
    assert "Launched" in type(each(input.clone().requires_grad_()).grad_fn).__name__
    hessian, jacobian = torch.autograd.functional.hessian, torch.autograd.functional.jacobian
    assert_close(hessian(function, input), hessian(function, input.double()).float())
    assert_close(jacobian(each, input, vectorize=True), jacobian(each, input.double()).float())


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_values_out_of_range_are_named(triton_device, reduction):
    logits, labels = torch.zeros(4, 3, device=triton_device), torch.tensor([0, 1, 2, -1], device=triton_device)
    for message, loss, targets in [
        ("label 4", losses.sigmoid_focal_loss, [2 * labels]),
        ("label 3", losses.softmax_focal_loss, [labels + 1]),
        ("label 4", losses.quality_focal_loss, [2 * labels, 0.0 * labels]),
        ("quality must be in 0..1", losses.quality_focal_loss, [labels, 0.75 * labels]),
        ("targets must be in 0..1", losses.binary_focal_loss, [logits - 0.5]),
    ]:
        with pytest.raises(ValueError, match=message):
            loss(logits, *targets, reduction=reduction)


@pytest.mark.parametrize("ratio", [0, 0.01, 1.1, 3, 1e9])
@pytest.mark.parametrize("anchors", [1, 50, 9000])
@pytest.mark.parametrize("has_ties", [False, True])
def test_mining_keeps_what_a_stable_sort_would(triton_device, has_ties, anchors, ratio):
    values = torch.randint(3, (4, anchors)).float() if has_ties else (20 * torch.randn(4, anchors)).exp()
    labels = torch.randint(-1, 3, (4, anchors)) * (torch.rand(4, anchors) < torch.tensor([[0], [0.02], [0.4], [1]]))
    expected = labels > 0
    for keep, row, label in zip(expected, values, labels, strict=True):
        order = row.argsort(descending=True, stable=True)
        keep[order[label[order] == 0][: math.ceil(Fraction(str(ratio)) * max(1, int(keep.sum())))]] = True
    found = mined(values.to(triton_device), labels.to(triton_device), ratio)
    assert_close(found.cpu(), expected.float(), rtol=0, atol=0)


def test_the_formulas_serve_where_triton_cannot_run(triton_device, monkeypatch):
    monkeypatch.setattr(_gpu, "kernels", _gpu.kernels.__wrapped__)
    monkeypatch.setattr(sys.modules["detect.losses._triton"], "_log_cosh_kernel", None)
    with pytest.warns(UserWarning, match="Triton cannot run here"):
        value = losses.log_cosh_loss(torch.ones(2, device=triton_device), torch.zeros(2, device=triton_device))
    assert value.item() == pytest.approx(math.log(math.cosh(1)))


@needs_cuda
def test_a_cuda_graph_replays_a_loss():
    function, input = case(losses.sigmoid_focal_loss, (500, 20), "cuda")

    def both():
        leaf = input.detach().requires_grad_()
        value = function(leaf)
        return value.detach(), torch.autograd.grad(value, leaf)[0]

    both()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        recorded = both()
    input.normal_()
    graph.replay()
    assert_close(recorded, both())


@needs_cuda
def test_more_than_two_billion_logits_on_cuda():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("it needs 12 GB")
    logits = torch.full((2**31 // 1000 + 9, 1000), -math.inf, dtype=torch.bfloat16, device="cuda")
    labels = torch.zeros(len(logits), dtype=torch.long, device="cuda")
    logits[-1, -1], labels[-1] = 0, 1000
    value = losses.sigmoid_focal_loss(logits.requires_grad_(), labels)
    value.backward()
    assert value.item() == pytest.approx(0.25**2 * math.log(2))
    assert logits.grad[-1, -1] < 0 and logits.grad.amax() == 0
