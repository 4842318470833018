"""Mistakes get a message that names the cause."""

import math

import pytest
import torch

from detect import losses

X, LABELS, DENSE = torch.zeros(4, 3), torch.tensor([0, 1, 2, 0]), torch.zeros(4, 3)

MISTAKES = {
    "label 4.*only C = 3": lambda: losses.sigmoid_focal_loss(X, LABELS + 2),
    "label 3.*only C = 2.*the background": lambda: losses.softmax_focal_loss(X, LABELS + 1),
    "label 255": lambda: losses.SoftmaxCrossEntropyLoss()(X, (LABELS - 1).to(torch.uint8)),
    r"need targets of shape \[4\], not \[4, 1\]": lambda: losses.sigmoid_focal_loss(X, LABELS[:, None]),
    "classes go on the last axis": lambda: losses.softmax_focal_loss(X.T, LABELS),
    "integer labels.*binary_focal_loss": lambda: losses.sigmoid_focal_loss(X, DENSE),
    "no object class": lambda: losses.softmax_focal_loss(X[:, :1], LABELS * 0),
    r"\[4, 1\] and the target \[4\].*broadcast": lambda: losses.log_cosh_loss(X[:, :1], X[:, 0]),
    r"\[4, 3\] and the target \[3\]": lambda: losses.binary_focal_loss(X, DENSE[0]),
    "targets must be in 0..1.*from -1": lambda: losses.binary_focal_loss(X, DENSE - 1),
    "probabilities must be in 0..1": lambda: losses.binary_focal_loss(X + 2, DENSE, function=None),
    "nothing takes dim": lambda: losses.binary_focal_loss(X, DENSE, function=None, dim=1),
    "gamma.*not -1": lambda: losses.SigmoidFocalLoss(gamma=-1),
    "gamma.*not nan": lambda: losses.softmax_focal_loss(X, LABELS, gamma=math.nan),
    "alpha.*None for no weighting, not -1": lambda: losses.binary_focal_loss(X, DENSE, alpha=-1),
    "alpha must be two weights.*class_weights": lambda: losses.SoftmaxFocalLoss(alpha=torch.ones(3)),
    "reduction.*'avg'": lambda: losses.XTanhLoss(reduction="avg"),
    "beta.*not 0": lambda: losses.xsigmoid_loss(X, X, beta=0),
    "neg_pos_ratio.*not -3": lambda: losses.SoftmaxCrossEntropyLoss(-3),
    "class_weights must be one number, 0 or more": lambda: losses.SigmoidFocalLoss(class_weights=[1, -1]),
    "none for the background": lambda: losses.SoftmaxFocalLoss(class_weights=[1, 1, 1])(X, LABELS),
    "n_positives must be one number": lambda: losses.SigmoidFocalLoss()(X, LABELS, torch.ones(4)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
