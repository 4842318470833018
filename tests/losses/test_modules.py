"""The classification modules: the divisor, class weights and hard negative mining."""

import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from detect.losses import (
    SigmoidFocalLoss,
    SoftmaxCrossEntropyLoss,
    SoftmaxFocalLoss,
    sigmoid_focal_loss,
    softmax_focal_loss,
)

MODULES = [SigmoidFocalLoss, SoftmaxFocalLoss, SoftmaxCrossEntropyLoss]


@pytest.mark.parametrize(
    ("module", "function"), [(SigmoidFocalLoss, sigmoid_focal_loss), (SoftmaxFocalLoss, softmax_focal_loss)]
)
def test_focal_modules_divide_the_sum_by_the_positives(module, function):
    logits, labels = torch.randn(6, 4), torch.tensor([0, 2, -1, 3, 0, 1])
    assert_close(module(1.5, 0.4)(logits, labels), function(logits, labels, gamma=1.5, alpha=0.4) / 3)


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("count", [0, 0.25, 1, 7, 2.5])
def test_n_positives_changes_only_the_divisor(module, count):
    logits, labels = torch.randn(2, 30, 4), torch.zeros(2, 30, dtype=torch.long)
    labels[0, :2] = 3
    expected = module()(logits, labels) * 2 / max(count, 1)
    for given in (count, torch.tensor(count), torch.tensor([count], dtype=torch.float64)):
        assert_close(module()(logits, labels, given), expected)


def test_sigmoid_class_weights_are_bces_pos_weight():
    logits, labels, weights = torch.randn(40, 3), torch.randint(0, 4, (40,)), torch.tensor([0.5, 0, 4])
    dense = F.one_hot(labels, 4)[:, 1:].float()
    expected = F.binary_cross_entropy_with_logits(logits, dense, pos_weight=weights, reduction="sum")
    assert_close(SigmoidFocalLoss(0, None, class_weights=weights)(logits, labels, 1), expected)


def test_softmax_class_weights_are_cross_entropys_weight():
    logits, labels, weights = torch.randn(40, 4), torch.randint(0, 4, (40,)), [0.5, 0, 4]
    expected = F.cross_entropy(logits, labels, weight=torch.tensor([1, *weights]), reduction="sum")
    assert_close(SoftmaxFocalLoss(0, None, class_weights=weights)(logits, labels, 1), expected)
    assert_close(SoftmaxCrossEntropyLoss(None, class_weights=weights)(logits, labels, 1), expected)


@pytest.mark.parametrize("module", MODULES)
def test_class_weights_move_with_the_module_and_stay_out_of_checkpoints(module):
    loss = module(class_weights=[1, 2]).to("meta")
    assert loss.class_weights.is_meta
    assert not loss.state_dict()


@pytest.mark.parametrize("ratio", ["0", "1/3", "2/3", "11/10", "3", "1000000000000"])
def test_mining_keeps_each_images_hardest_negatives(differentiate, ratio):
    logits, labels = 3 * torch.randn(5, 200, 4), torch.zeros(5, 200, dtype=torch.long)
    for image, positives in enumerate([0, 3, 50, 190, 0]):
        labels[image, :positives] = torch.randint(1, 4, (positives,))
    labels[:, -5:] = labels[4] = -1
    logits[:, -5:, 0] = -50  # the hardest of all, but ignored

    x = logits.clone().requires_grad_()
    expected = 0
    for entropy, row in zip(F.cross_entropy(x.mT, labels.clamp(min=0), reduction="none"), labels, strict=True):
        wanted = math.ceil(Fraction(ratio) * max(int((row > 0).sum()), 1))
        expected += entropy[row > 0].sum() + entropy[row == 0].sort(descending=True).values[:wanted].sum()
    expected /= 243

    value, gradient = differentiate(SoftmaxCrossEntropyLoss(float(Fraction(ratio))), logits, labels)
    assert_close(value, expected)
    assert_close(gradient, torch.autograd.grad(expected, x)[0], rtol=1e-4, atol=1e-8)


def test_one_dimensional_labels_are_one_image():
    logits, labels = torch.randn(30, 3), torch.tensor([1, 2] + [0] * 28)
    loss = SoftmaxCrossEntropyLoss()
    assert_close(loss(logits, labels), loss(logits[None], labels[None]))
    assert_close(loss(logits[5], labels[5]), F.cross_entropy(logits[5], labels[5]))


def test_tied_negatives_are_not_all_kept():
    value = SoftmaxCrossEntropyLoss()(torch.zeros(1, 100, 3), torch.zeros(1, 100, dtype=torch.long))
    assert value.item() == pytest.approx(3 * math.log(3))
