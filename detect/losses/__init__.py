"""Exact, finite and fast losses for detection and regression. Importing them loads torch and nothing else."""

from detect.losses.binary import binary_focal_loss
from detect.losses.modules import QualityFocalLoss, SigmoidFocalLoss, SoftmaxCrossEntropyLoss, SoftmaxFocalLoss
from detect.losses.quality import quality_focal_loss
from detect.losses.regression import LogCoshLoss, XSigmoidLoss, XTanhLoss, log_cosh_loss, xsigmoid_loss, xtanh_loss
from detect.losses.sigmoid import sigmoid_focal_loss
from detect.losses.softmax import softmax_focal_loss

__all__ = [
    "LogCoshLoss",
    "QualityFocalLoss",
    "SigmoidFocalLoss",
    "SoftmaxCrossEntropyLoss",
    "SoftmaxFocalLoss",
    "XSigmoidLoss",
    "XTanhLoss",
    "binary_focal_loss",
    "log_cosh_loss",
    "quality_focal_loss",
    "sigmoid_focal_loss",
    "softmax_focal_loss",
    "xsigmoid_loss",
    "xtanh_loss",
]
