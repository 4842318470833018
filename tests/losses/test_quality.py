import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from detect.losses import QualityFocalLoss, quality_focal_loss, sigmoid_focal_loss


def case():
    return 3 * torch.randn(3, 50, 4), torch.randint(-1, 5, (3, 50)), torch.rand(3, 50)


def test_it_is_the_papers_formula_under_each_reduction():
    logits, labels, quality = case()
    weights = torch.tensor([1.0, 2, 3, 4])
    own, x = F.one_hot(labels.clamp(min=0), 5)[..., 1:], logits.double()
    y = own * quality.double()[..., None]
    plain = (y - x.sigmoid()) ** 2 * F.binary_cross_entropy_with_logits(x, y, reduction="none")
    plain = (plain * torch.where(own > 0, weights, 1) * (labels >= 0)[..., None]).float()
    for reduction, expected in [("none", plain), ("sum", plain.sum()), ("mean", plain[labels >= 0].mean())]:
        assert_close(quality_focal_loss(logits, labels, quality, reduction=reduction, class_weights=weights), expected)
    module = QualityFocalLoss(class_weights=weights)
    assert_close(module(logits, labels, quality), plain.sum() / (labels > 0).sum())
    assert_close(module(logits, labels, quality, n_positives=7), plain.sum() / 7)


def test_perfect_boxes_give_focal_loss_and_only_objects_have_a_quality():
    logits, labels, _ = case()
    quality = torch.where(labels > 0, 1.0, torch.nan)
    assert_close(quality_focal_loss(logits, labels, quality), sigmoid_focal_loss(logits, labels, alpha=None))


@pytest.mark.parametrize("gamma", [0.5, 1, 2])
def test_a_score_equal_to_its_quality_is_at_rest(gamma):
    logits, quality = torch.zeros(1, 1, requires_grad=True), torch.tensor([0.5], requires_grad=True)
    quality_focal_loss(logits, torch.tensor([1]), quality, gamma=gamma).backward()
    assert logits.grad.abs() < 1e-12
    assert quality.grad is None


def test_mistakes():
    logits, labels, quality = case()
    with pytest.raises(ValueError, match="quality has shape"):
        quality_focal_loss(logits, labels, quality[0])
    with pytest.raises(ValueError, match="quality must be in 0..1"):
        quality_focal_loss(logits, labels, 100 * quality)
