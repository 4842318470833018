"""The classification losses as modules, each divided by the number of objects as detectors are trained."""

import math

import torch
from torch import Tensor, nn

from detect.losses._arguments import Alpha, ClassWeights, check_gamma, split_alpha
from detect.losses._mining import mined
from detect.losses.quality import quality_focal_loss
from detect.losses.sigmoid import sigmoid_focal_loss
from detect.losses.softmax import softmax_focal_loss


class _ClassificationLoss(nn.Module):
    """A sum over anchors, divided by the number of positives."""

    class_weights: Tensor | None

    def __init__(self, class_weights: ClassWeights) -> None:
        super().__init__()
        weights = None
        if class_weights is not None:
            weights = torch.as_tensor(class_weights, dtype=torch.float32).detach().clone()
            if weights.ndim != 1 or not (weights.isfinite() & (weights >= 0)).all():
                raise ValueError(f"class_weights must be one number, 0 or more, for each class, not {class_weights}")
        # A setting like gamma, so it follows `.to` but stays out of checkpoints.
        self.register_buffer("class_weights", weights, persistent=False)


class _LabelLoss(_ClassificationLoss):
    def total(self, logits: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, logits: Tensor, targets: Tensor, n_positives: Tensor | float | None = None) -> Tensor:
        """The summed loss over `max(n_positives, 1)`. Positives are counted in `targets` when it is not given."""
        return _per_positive(self.total(logits, targets), targets, n_positives)


class _FocalLoss(_LabelLoss):
    def __init__(self, gamma: float = 2.0, alpha: Alpha = 0.25, *, class_weights: ClassWeights = None) -> None:
        super().__init__(class_weights)
        check_gamma(gamma)
        split_alpha(alpha)
        self.gamma = gamma
        self.alpha = alpha

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}, alpha={self.alpha}"


class SigmoidFocalLoss(_FocalLoss):
    """`sigmoid_focal_loss` of logits [..., C] and labels [...], per positive anchor: RetinaNet's loss.

    `class_weights[c - 1]` multiplies the one positive element of each anchor labelled c, like BCE's `pos_weight`.
    """

    def total(self, logits: Tensor, targets: Tensor) -> Tensor:
        return sigmoid_focal_loss(logits, targets, gamma=self.gamma, alpha=self.alpha, class_weights=self.class_weights)


class SoftmaxFocalLoss(_FocalLoss):
    """`softmax_focal_loss` of logits [..., C + 1] and labels [...], per positive anchor.

    `class_weights[c - 1]` multiplies the loss of each anchor labelled c, like cross-entropy's `weight`.
    """

    def total(self, logits: Tensor, targets: Tensor) -> Tensor:
        return softmax_focal_loss(logits, targets, gamma=self.gamma, alpha=self.alpha, class_weights=self.class_weights)


class SoftmaxCrossEntropyLoss(_LabelLoss):
    """Cross-entropy of logits [..., A, C + 1] and labels [..., A] with hard negative mining: SSD's loss.

    Each image keeps its positives and the `ceil(neg_pos_ratio * max(positives, 1))` background anchors with the
    highest loss; `None` keeps them all. `class_weights[c - 1]` multiplies the loss of each anchor labelled c.
    """

    def __init__(self, neg_pos_ratio: float | None = 3.0, *, class_weights: ClassWeights = None) -> None:
        super().__init__(class_weights)
        if neg_pos_ratio is not None and not 0 <= neg_pos_ratio < math.inf:
            raise ValueError(f"neg_pos_ratio must be 0 or more, or None to keep every negative, not {neg_pos_ratio}")
        self.neg_pos_ratio = neg_pos_ratio

    def extra_repr(self) -> str:
        return f"neg_pos_ratio={self.neg_pos_ratio}"

    def total(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = softmax_focal_loss(
            logits, targets, gamma=0, alpha=None, reduction="none", class_weights=self.class_weights
        )
        if self.neg_pos_ratio is None:
            return losses.sum()
        return (losses * mined(losses.detach(), targets, self.neg_pos_ratio)).sum()


class QualityFocalLoss(_ClassificationLoss):
    """`quality_focal_loss` of logits [..., C], labels [...] and qualities [...], per positive anchor."""

    def __init__(self, gamma: float = 2.0, *, class_weights: ClassWeights = None) -> None:
        super().__init__(class_weights)
        check_gamma(gamma)
        self.gamma = gamma

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}"

    def forward(
        self, logits: Tensor, targets: Tensor, quality: Tensor, n_positives: Tensor | float | None = None
    ) -> Tensor:
        """The summed loss over `max(n_positives, 1)`. Positives are counted in `targets` when it is not given."""
        total = quality_focal_loss(logits, targets, quality, gamma=self.gamma, class_weights=self.class_weights)
        return _per_positive(total, targets, n_positives)


def _per_positive(total: Tensor, targets: Tensor, n_positives: Tensor | float | None) -> Tensor:
    if n_positives is None:
        n_positives = (targets > 0).sum()
    if not isinstance(n_positives, Tensor):
        return total / max(n_positives, 1)
    if n_positives.numel() != 1:
        raise ValueError(f"n_positives must be one number for the whole batch, not shape {list(n_positives.shape)}")
    return total / n_positives.reshape(()).to(total.dtype).clamp(min=1)
