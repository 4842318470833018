"""The losses against torch's and torchvision's, on fixed cases and on seeded random ones."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from detect import losses

seeded_examples = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
shapes = st.lists(st.integers(0, 6), max_size=3)
dtypes = st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64])
gammas = st.sampled_from([0, 2]) | st.floats(0, 8)
weights = st.just(0.0) | st.floats(1e-4, 4)
alphas = st.none() | st.sampled_from([0, 1]) | st.floats(1e-4, 0.9999) | st.tuples(weights, weights)
reductions = st.sampled_from(["none", "mean", "sum"])


def one_hot(labels, classes):
    return F.one_hot(labels.clamp(min=0), classes + 1)[..., 1:]


def reference(loss, input):
    input = input.detach().double().requires_grad_()
    value = loss(input)
    return value.detach(), torch.autograd.grad(value.sum(), input)[0]


def assert_matches(found, expected, dtype=torch.float32):
    (value, gradient), (expected_value, expected_gradient) = found, expected
    assert value.dtype == torch.promote_types(dtype, torch.float32)
    assert gradient.dtype == dtype
    rtol = 1e-9 if dtype == torch.float64 else 1e-5
    assert_close(value.double(), expected_value, rtol=rtol, atol=1e-12)
    atol = 1e-10 if dtype == torch.float64 else 1e-7
    assert_close(gradient.double(), expected_gradient, rtol=max(rtol, torch.finfo(dtype).eps), atol=atol)


def textbook(p, positive, counted, gamma, alpha, reduction, class_weight=1):
    alpha = (1, 1) if alpha is None else alpha if isinstance(alpha, tuple) else (alpha, 1 - alpha)
    weight = positive.double() * alpha[0] * class_weight + (~positive).double() * alpha[1]
    value = -weight * (1 - p) ** gamma * p.log() * counted
    return {"none": value, "sum": value.sum(), "mean": value.sum() / counted.expand_as(p).sum().clamp(min=1)}[reduction]


@seeded_examples
@given(shapes, st.integers(1, 5), dtypes, gammas, alphas, reductions, st.booleans(), st.booleans())
def test_focal_losses_follow_the_paper(differentiate, shape, classes, dtype, gamma, alpha, reduction, softmax, weigh):
    logits = (2 * torch.randn(*shape, classes + softmax)).to(dtype)
    labels = torch.randint(-2, classes + 1, shape)
    class_weights = 3 * torch.rand(classes, dtype=torch.float64) if weigh else torch.ones(classes, dtype=torch.float64)

    def formula(x):
        if softmax:
            p = x.softmax(-1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
            return textbook(p, labels > 0, labels >= 0, gamma, alpha, reduction, class_weights[labels.clamp(min=1) - 1])
        positive = one_hot(labels, classes).bool()
        p = torch.where(positive, x.sigmoid(), 1 - x.sigmoid())
        return textbook(p, positive, labels[..., None] >= 0, gamma, alpha, reduction, class_weights)

    loss = losses.softmax_focal_loss if softmax else losses.sigmoid_focal_loss
    options = {"gamma": gamma, "alpha": alpha, "reduction": reduction}
    found = differentiate(loss, logits, labels, **options, class_weights=class_weights if weigh else None)
    assert_matches(found, reference(formula, logits), dtype)


@seeded_examples
@given(shapes, dtypes, gammas, st.floats(1e-4, 0.9999), st.sampled_from(["none", "sum"]))
def test_soft_targets_work_as_in_torchvision(differentiate, shape, dtype, gamma, alpha, reduction):
    logits, targets = (2 * torch.randn(shape)).to(dtype), torch.rand(shape)
    value, gradient = differentiate(
        losses.binary_focal_loss, logits, targets, gamma=gamma, alpha=alpha, reduction=reduction
    )
    expected = reference(
        lambda x: torchvision.ops.sigmoid_focal_loss(x, targets.double(), alpha, gamma, reduction), logits
    )
    assert_close(value.double(), expected[0], rtol=1e-5, atol=1e-12)
    assert_close(gradient.double(), expected[1], rtol=max(1e-5, torch.finfo(dtype).eps), atol=1e-6)


@seeded_examples
@given(shapes, dtypes, st.floats(0.05, 10), reductions)
def test_regression_losses_follow_their_formulas(differentiate, shape, dtype, beta, reduction):
    input, target = torch.randn(shape).to(dtype), torch.randn(shape).to(dtype)
    for module, function in [
        (losses.LogCoshLoss, lambda e: e.cosh().log()),
        (losses.XTanhLoss, lambda e: e * e.tanh()),
        (losses.XSigmoidLoss, lambda e: 2 * e / (1 + torch.exp(-e)) - e),
    ]:

        def formula(x, function=function):
            value = beta * function((x - target.double()) / beta)
            return {"none": value, "sum": value.sum(), "mean": value.sum() / max(value.numel(), 1)}[reduction]

        assert_matches(differentiate(module(beta, reduction), input, target), reference(formula, input), dtype)


@pytest.fixture(params=["cpu", "cuda"])
def ssd_batch(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    labels = torch.randint(1, 21, (24, 8732)) * (torch.rand(24, 8732) < 0.02)
    return (2 * torch.randn(24, 8732, 21)).to(request.param), labels.to(request.param)


def assert_same_loss(ours, theirs, logits):
    logits = logits.clone().requires_grad_()
    found, expected = ours(logits), theirs(logits)
    assert_close(found, expected, rtol=1e-5, atol=0)
    gradient, expected_gradient = (torch.autograd.grad(value, logits)[0] for value in (found, expected))
    assert (gradient - expected_gradient).abs().max() < 1e-5 * expected_gradient.abs().max()


def test_softmax_form_is_cross_entropy_at_gamma_zero(ssd_batch):
    logits, labels = ssd_batch
    labels[:, ::7] = -100
    for theirs in (F.cross_entropy, lambda x, y: F.nll_loss(x.log_softmax(-1), y)):
        assert_same_loss(
            lambda x: losses.softmax_focal_loss(x, labels, gamma=0, alpha=[1, 1], reduction="mean"),
            lambda x, theirs=theirs: theirs(x.flatten(0, 1), labels.flatten()),
            logits,
        )


def test_sigmoid_form_is_bce_at_gamma_zero(ssd_batch):
    logits, labels = ssd_batch
    assert_same_loss(
        lambda x: losses.sigmoid_focal_loss(x, labels, gamma=0, alpha=[1, 1], reduction="mean"),
        lambda x: F.binary_cross_entropy_with_logits(x, one_hot(labels, 21).float()),
        logits,
    )


def test_sigmoid_form_is_torchvisions(ssd_batch):
    logits, labels = ssd_batch
    assert_same_loss(
        lambda x: losses.sigmoid_focal_loss(x, labels),
        lambda x: torchvision.ops.sigmoid_focal_loss(x, one_hot(labels, 21).float(), reduction="sum"),
        logits,
    )


@pytest.mark.parametrize(
    ("function", "kwargs"), [(None, {}), (torch.softmax, {"dim": 0}), (F.softmax, {"dim": -1}), (F.hardsigmoid, {})]
)
def test_binary_focal_takes_any_probabilities(function, kwargs):
    inputs, targets = torch.rand(6, 5) * 0.9 + 0.05, torch.rand(6, 5)

    def theirs(x):
        p = x if function is None else function(x, **kwargs)
        return torchvision.ops.sigmoid_focal_loss(p.logit(), targets, reduction="mean")

    assert_same_loss(lambda x: losses.binary_focal_loss(x, targets, function=function, **kwargs), theirs, inputs)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_probabilities_of_zero_and_one_cost_what_they_do_in_bce(gamma):
    p, targets = torch.tensor([0.0, 0, 1, 1], requires_grad=True), torch.tensor([0.0, 1, 0, 1])
    value = losses.binary_focal_loss(p, targets, gamma, None, "none", None)
    assert_close(value, F.binary_cross_entropy(p, targets, reduction="none"))
    assert torch.autograd.grad(value.sum(), p)[0].isfinite().all()


def test_soft_targets_get_their_own_gradient():
    logits = torch.randn(7)
    assert_same_loss(
        lambda t: losses.binary_focal_loss(logits, t),
        lambda t: torchvision.ops.sigmoid_focal_loss(logits, t, reduction="mean"),
        torch.rand(7),
    )
