"""Every loss under autograd, transforms, compilation, low precision and odd input."""

import math
import shutil
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from detect import losses


def with_quality(loss):
    return lambda logits, labels: loss(logits, labels, labels * 0.3)


LABELLED = {
    "quality": with_quality(partial(losses.quality_focal_loss, gamma=1.5, reduction="none")),
    "quality-module": with_quality(losses.QualityFocalLoss(class_weights=[1, 2, 3, 4])),
    "sigmoid": partial(losses.sigmoid_focal_loss, gamma=0.5),
    "sigmoid-none": partial(losses.sigmoid_focal_loss, reduction="none"),
    "sigmoid-module": losses.SigmoidFocalLoss(class_weights=[1, 2, 3, 4]),
    "softmax": partial(losses.softmax_focal_loss, gamma=0.5, reduction="mean"),
    "softmax-none": partial(losses.softmax_focal_loss, reduction="none"),
    "softmax-module": losses.SoftmaxFocalLoss(class_weights=[1, 2, 3]),
    "mined": losses.SoftmaxCrossEntropyLoss(0.5),
}
DENSE = {
    "binary": partial(losses.binary_focal_loss, gamma=0.5),
    "binary-softmax": partial(losses.binary_focal_loss, function=torch.softmax, dim=-1),
    "log-cosh": losses.LogCoshLoss(0.5),
    "xtanh": partial(losses.xtanh_loss, reduction="none"),
    "xsigmoid": losses.XSigmoidLoss(reduction="sum"),
}
LOSSES = LABELLED | DENSE
every_loss = pytest.mark.parametrize("name", LOSSES)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def case(name, anchors=6):
    """(loss, input [2, anchors, 4], target)."""
    input = torch.randn(2, anchors, 4)
    labels = torch.tensor([0, 1, -1, 0, 3, 0])[torch.arange(2 * anchors) % 6].view(2, anchors)
    return LOSSES[name], input, labels if name in LABELLED else torch.rand_like(input)


def value_and_gradient(loss, input, target):
    input = input.detach().requires_grad_()
    value = loss(input, target)
    return value.detach(), torch.autograd.grad(value.sum(), input)[0]


@every_loss
@pytest.mark.parametrize("at_zero", [False, True])
def test_gradcheck_and_gradgradcheck(name, at_zero):
    loss, input, target = case(name, anchors=3)
    if at_zero and name != "mined":  # where |x| and relu have kinks, and mining has ties
        input = target if name in ("log-cosh", "xtanh", "xsigmoid") else 0 * input
    input = input.double().requires_grad_()
    assert gradcheck(lambda x: loss(x, target), input, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(lambda x: loss(x, target), input)


@pytest.mark.parametrize("name", DENSE)
def test_gradcheck_of_the_target(name):
    loss, input, target = case(name, anchors=2)
    assert gradcheck(loss, (input.double().requires_grad_(), target.double().requires_grad_()))


@every_loss
def test_compiles_to_one_graph(name):
    torch.compiler.reset()
    compiled = torch.compile(LOSSES[name], fullgraph=True, backend="aot_eager", dynamic=name.endswith("module"))
    loss, input, target = case(name)
    assert_close(value_and_gradient(compiled, input, target), value_and_gradient(loss, input, target))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.skipif(not any(map(shutil.which, ["g++", "clang++", "cl"])), reason="no C++ compiler")
def test_inductor_gives_the_eager_result(device):
    torch.compiler.reset()
    input, labels = 10 * torch.randn(52, 20, device=device), torch.randint(-1, 21, (52,), device=device)
    loss = losses.SigmoidFocalLoss()
    compiled = torch.compile(loss, fullgraph=True)
    assert_close(
        value_and_gradient(compiled, input, labels), value_and_gradient(loss, input, labels), rtol=2e-5, atol=1e-35
    )


@pytest.mark.parametrize(("classes", "anchors"), [(1, 40), (3, 40), (4, 40), (4, 41), (8, 40), (16, 40)])
def test_compiled_sigmoid_focal_for_any_row_length(classes, anchors):
    torch.compiler.reset()
    loss = losses.SigmoidFocalLoss(class_weights=torch.rand(classes))
    input, labels = torch.randn(classes, anchors).T.bfloat16(), torch.randint(-2, classes + 1, (anchors,))
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(value_and_gradient(compiled, input, labels), value_and_gradient(loss, input, labels))


def test_compiles_around_a_transform():
    torch.compiler.reset()
    loss, input, target = case("sigmoid")
    compiled = torch.compile(torch.func.grad(loss), fullgraph=True, backend="aot_eager")
    assert_close(compiled(input, target), value_and_gradient(loss, input, target)[1])


@every_loss
def test_func_transforms(name):
    loss, input, target = case(name)

    def total(x, y):
        return loss(x, y).sum()

    each = torch.stack([value_and_gradient(loss, x, y)[1] for x, y in zip(input, target, strict=True)])
    assert_close(torch.func.vmap(torch.func.grad(total))(input, target), each)
    hessian = torch.autograd.functional.hessian(lambda x: total(x, target[0]), input[0])
    assert_close(torch.func.hessian(total)(input[0], target[0]), hessian)
    tangent = torch.randn_like(input)
    with forward_ad.dual_level():
        change = forward_ad.unpack_dual(total(forward_ad.make_dual(input, tangent), target)).tangent
    assert_close(change, (value_and_gradient(loss, input, target)[1] * tangent).sum())


@every_loss
@pytest.mark.parametrize("anchors", [6, 3000])
def test_repeated_backward_and_no_grad(name, anchors):
    loss, input, target = case(name, anchors)
    before = input.clone(), target.clone()
    value = loss(input.requires_grad_(), target)
    upstream = torch.rand_like(value)
    (expected,) = torch.func.vjp(lambda x: loss(x, target), input)[1](upstream)
    for times in (1, 2, 3):
        value.backward(upstream, retain_graph=True)
        assert_close(input.grad, times * expected)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            quiet = loss(input, target)
        assert not quiet.requires_grad
        assert_close(quiet, value)
    assert_close((input, target), before, rtol=0, atol=0)


@every_loss
def test_activation_checkpointing(name):
    loss, input, target = case(name)
    found = value_and_gradient(partial(checkpoint, loss, use_reentrant=False), input, target)
    assert_close(found, value_and_gradient(loss, input, target))


def test_a_hook_on_the_input_fires_once_when_building_a_graph():
    loss, input, target = case("sigmoid")
    calls = []
    input.requires_grad_().register_hook(calls.append)
    torch.autograd.grad(loss(input, target), input, create_graph=True)
    assert len(calls) == 1


@every_loss
def test_non_contiguous_input(differentiate, name):
    loss, input, target = case(name, anchors=12)
    strided = input.permute(2, 1, 0).contiguous().permute(2, 1, 0), target.transpose(0, 1).contiguous().transpose(0, 1)
    assert_close(differentiate(loss, *strided), differentiate(loss, input, target))


@every_loss
def test_empty_input_costs_nothing(differentiate, name):
    loss, input, target = case(name)
    for empty in [(input[:0], target[:0]), (input[:, :0], target[:, :0])]:
        value, gradient = differentiate(loss, *empty)
        assert value.sum() == 0
        assert gradient.shape == empty[0].shape


@pytest.mark.parametrize("name", LABELLED)
@pytest.mark.parametrize("logit", [1.0, math.inf, math.nan])
def test_ignored_anchors_cost_nothing_whatever_they_hold(differentiate, name, logit):
    loss, input, target = case(name)
    value, gradient = differentiate(loss, torch.full_like(input, logit), torch.full_like(target, -1))
    assert not value.any()
    assert not gradient.any()


@every_loss
@pytest.mark.parametrize("place", [(0, 0, 0), (0, 1, 0), (0, 1, 1), (0, 1, 3)])
def test_nan_gives_nan(differentiate, name, place):
    loss, input, target = case(name)
    input[place] = math.nan
    value, gradient = differentiate(loss, input, target)
    assert value.sum().isnan()
    assert gradient[place].isnan()


@pytest.mark.parametrize("gamma", [0, 1e-60, 0.5, 2, 5])
def test_masked_logits_cost_nothing(differentiate, gamma):
    logits = torch.tensor([[0.0, -math.inf, -math.inf]])
    for loss, input, target in [
        (losses.softmax_focal_loss, logits, torch.tensor([0])),
        (losses.sigmoid_focal_loss, logits[:, 1:], torch.tensor([0])),
        (losses.binary_focal_loss, logits[:, 1:], torch.zeros(1, 2)),
    ]:
        value, gradient = differentiate(loss, input, target, gamma=gamma)
        assert value == 0
        assert not gradient.any()


@every_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_half_precision_and_autocast_compute_in_float32(name, dtype, device):
    loss, input, target = case(name, anchors=3000)
    input = (3000 * input).to(dtype)  # sums far past float16's 65,504
    expected, expected_gradient = value_and_gradient(loss, input.float(), target)
    with torch.autocast(device, dtype):
        value, gradient = value_and_gradient(loss, input.to(device), target.to(device))
    assert_close(value.cpu(), expected, rtol=1e-5, atol=1e-6)
    if name != "mined":  # which of two tied negatives is kept differs between devices
        assert_close(gradient.cpu(), expected_gradient.to(dtype))


@pytest.mark.parametrize("anchors", [6, 3000])
def test_loss_scaling_rescues_float16_gradients(anchors):
    logits = torch.full((anchors, 4), -7.0, dtype=torch.float16, requires_grad=True)
    (65536 * losses.sigmoid_focal_loss(logits, torch.zeros(anchors, dtype=torch.long))).backward()
    assert logits.grad[0, 0].item() == pytest.approx(65536 * 0.75 * 3 * math.exp(-21), rel=1e-2)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.bool])
def test_labels_of_any_integer_type(differentiate, dtype):
    logits, labels = torch.randn(20, 3), torch.randint(0, 2, (20,))
    for loss in (losses.SigmoidFocalLoss(), losses.SoftmaxCrossEntropyLoss()):
        assert_close(differentiate(loss, logits, labels.to(dtype)), differentiate(loss, logits, labels))


@needs_cuda
@pytest.mark.parametrize("module", [losses.SigmoidFocalLoss, losses.SoftmaxFocalLoss, losses.SoftmaxCrossEntropyLoss])
@pytest.mark.parametrize("anchors", [100, 120_000])
def test_the_label_check_is_the_only_stall_on_cuda(module, anchors, recwarn):
    loss = module(class_weights=[2.0] * 20).cuda()
    width = 20 + (module is not losses.SigmoidFocalLoss)
    logits = torch.randn(4, anchors, width, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    labels = torch.randint(-1, 21, (4, anchors), device="cuda")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        loss(logits, labels).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in recwarn) == 1
