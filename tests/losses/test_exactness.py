"""Float32 values and gradients against mpmath, from 1e-6 to 1e4."""

import functools

import mpmath as mp
import pytest
import torch

from detect import losses

TINY = torch.finfo(torch.float32).tiny
SIZES = torch.cat([torch.logspace(-6, 4, 81), torch.linspace(0.5, 110, 147), torch.tensor([17, 20, 40, 87, 100, 104])])
INPUTS = torch.cat([-SIZES, torch.zeros(1), SIZES])
GAMMAS = [0, 0.01, 0.3, 0.5, 1, 1.5, 2, 3, 5, 50]


@pytest.fixture(autouse=True)
def precision():
    with mp.workdps(60):
        yield


def assert_exact(found, expected, rtol=1e-5):
    expected = torch.tensor(expected, dtype=torch.float64).view(found.shape)
    assert found.dtype == torch.float32
    normal = expected.abs() >= TINY
    torch.testing.assert_close(found[normal].double(), expected[normal], rtol=rtol, atol=0)
    assert (found[~normal].abs() <= 2 * TINY).all()


def focal(hit, miss, gamma):
    """The loss, and its derivative with respect to the true class's logit."""
    nll = -mp.log1p(-miss) if miss < 0.5 else -mp.log(hit)
    return miss**gamma * nll, -(miss**gamma) * (miss + gamma * hit * nll)


def sigmoid(x):
    return 1 / (1 + mp.exp(-mp.mpf(x)))


@functools.cache
def sigmoid_oracle(gamma, label):
    sign, weight = (1, 0.25) if label else (-1, 0.75)
    pairs = [focal(sigmoid(sign * x), sigmoid(-sign * x), gamma) for x in INPUTS.tolist()]
    return [float(weight * value) for value, _ in pairs], [float(weight * sign * slope) for _, slope in pairs]


@pytest.mark.parametrize("gamma", GAMMAS)
def test_sigmoid_and_binary_focal(differentiate, gamma):
    for label in (0, 1):
        labels = torch.full(INPUTS.shape, label)
        for loss, logits in [(losses.sigmoid_focal_loss, INPUTS[:, None]), (losses.binary_focal_loss, INPUTS)]:
            found = differentiate(loss, logits, labels, gamma=gamma, reduction="none")
            for tensor, expected in zip(found, sigmoid_oracle(gamma, label), strict=True):
                # A GPU's exp and log round less tightly, and a power of 50 magnifies that to 1.1e-5.
                assert_exact(tensor, expected, 2e-5 if gamma == 50 and differentiate.on_gpu else 1e-5)


@pytest.mark.parametrize("gamma", [0, 0.5, 2, 3])
def test_compiled_sigmoid_focal(gamma):
    torch.compiler.reset()
    loss = torch.compile(losses.sigmoid_focal_loss, fullgraph=True, backend="aot_eager")
    for label in (0, 1):
        logits = INPUTS[:, None].clone().requires_grad_()
        values = [loss(row, torch.tensor(label), gamma=gamma) for row in logits]
        sum(values).backward()
        for tensor, expected in zip((torch.stack(values), logits.grad), sigmoid_oracle(gamma, label), strict=True):
            assert_exact(tensor.detach(), expected)


@functools.cache
def quality_oracle(gamma, quality):
    rows = []
    for x in INPUTS.tolist():
        p, q = sigmoid(x), sigmoid(-x)
        gap = (1 - quality) * p - quality * q
        entropy = quality * mp.log1p(mp.exp(-mp.mpf(x))) + (1 - quality) * mp.log1p(mp.exp(x))
        focus = abs(gap) ** gamma
        rows.append(
            (float(focus * entropy), float(focus * (gap + gamma * p * q * entropy / gap)), float(abs(p - quality)))
        )
    return torch.tensor(rows, dtype=torch.float64).T


@pytest.mark.parametrize("gamma", [0, 0.5, 2, 5])
@pytest.mark.parametrize("quality", [0.0, 0.25, 0.875, 1.0])
def test_quality_focal(differentiate, gamma, quality):
    values, slopes, gaps = quality_oracle(gamma, quality)
    labels, qualities = torch.ones(len(INPUTS), dtype=torch.long), torch.full(INPUTS.shape, quality)
    found = differentiate(losses.quality_focal_loss, INPUTS[:, None], labels, qualities, gamma=gamma, reduction="none")
    clear = (gaps > 0.05) | (quality in (0, 1))  # where p crosses a soft target, p − y cancels in any float32 code
    for tensor, expected in zip(found, (values, slopes), strict=True):
        assert_exact(tensor[clear], expected[clear].tolist())
        torch.testing.assert_close(tensor[~clear, 0].double(), expected[~clear], rtol=0, atol=1e-6)


@functools.cache
def softmax_oracle(gamma):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(len(INPUTS), 3, generator=generator)
    rows[:, 1] += INPUTS
    rows = torch.cat([rows, rows[::5] + 1e4])  # a shared offset must cost no precision
    labels = torch.arange(len(rows)) % 3
    values, slopes = [], []
    for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
        odds = [mp.exp(x) for x in row]
        rest = sum(odds[:label] + odds[label + 1 :])
        value, slope = focal(odds[label] / sum(odds), rest / sum(odds), gamma)
        values.append(float(value))
        slopes.append([float(slope if column == label else -slope * odds[column] / rest) for column in range(3)])
    return rows, labels, values, slopes


@pytest.mark.parametrize("gamma", GAMMAS)
def test_softmax_focal(differentiate, gamma):
    rows, labels, values, slopes = softmax_oracle(gamma)
    value, gradient = differentiate(losses.softmax_focal_loss, rows, labels, gamma=gamma, alpha=None, reduction="none")
    rtol = 1e-5 if gamma <= 5 else 2e-5  # the softmax's own rounding is raised to the power gamma
    assert_exact(value, values, rtol)
    assert_exact(gradient, slopes, rtol)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_softmax_focal_when_nothing_overflows(differentiate, gamma):
    """One extreme anchor changes how the whole batch is computed, so try the moderate ones alone."""
    rows, labels, values, slopes = softmax_oracle(gamma)
    kept = (rows.amax(1) - rows.gather(1, labels[:, None])[:, 0] < 40).nonzero()[:, 0].tolist()
    found = differentiate(
        losses.softmax_focal_loss, rows[kept], labels[kept], gamma=gamma, alpha=None, reduction="none"
    )
    for tensor, expected in zip(found, (values, slopes), strict=True):
        assert_exact(tensor, [expected[row] for row in kept])


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_binary_focal_through_softmax_does_not_saturate(gamma):
    logits = torch.stack([INPUTS, torch.zeros_like(INPUTS)], 1).requires_grad_()
    for label in (0, 1):
        targets = torch.tensor([label, 1 - label]).expand_as(logits)
        value = losses.binary_focal_loss(logits, targets, gamma, reduction="none", function=torch.softmax, dim=1)[:, 0]
        (gradient,) = torch.autograd.grad(value.sum(), logits)
        for tensor, expected in zip((value.detach(), gradient[:, 0]), sigmoid_oracle(gamma, label), strict=True):
            assert_exact(tensor, expected, rtol=2e-5)


REGRESSION = {
    losses.log_cosh_loss: (lambda e: mp.log(mp.cosh(e)), mp.tanh),
    losses.xtanh_loss: (lambda e: e * mp.tanh(e), lambda e: mp.tanh(e) + e * mp.sech(e) ** 2),
    losses.xsigmoid_loss: (
        lambda e: 2 * e / (1 + mp.exp(-e)) - e,
        lambda e: mp.tanh(e / 2) + e / 2 * mp.sech(e / 2) ** 2,
    ),
}


@pytest.mark.parametrize("beta", [1.0, 0.11, 30.0])
@pytest.mark.parametrize("loss", REGRESSION)
def test_regression(differentiate, loss, beta):
    function, derivative = REGRESSION[loss]
    value, gradient = differentiate(loss, INPUTS, torch.zeros_like(INPUTS), beta=beta, reduction="none")
    errors = [mp.mpf(x) / beta for x in INPUTS.tolist()]
    assert_exact(value, [float(beta * function(e)) for e in errors])
    assert_exact(gradient, [float(derivative(e)) for e in errors])


def test_confident_positives_do_not_cancel_the_sum(differentiate):
    """Each positive would cost 30 as a negative, and the true total is 1e-37."""
    labels = torch.arange(50) % 4 + 1
    logits = torch.full((50, 4), -30.0).scatter(1, labels[:, None] - 1, 30.0)
    value, _ = differentiate(losses.sigmoid_focal_loss, logits, labels, alpha=None)
    assert_exact(value, float(200 * focal(sigmoid(30), sigmoid(-30), 2)[0]))
