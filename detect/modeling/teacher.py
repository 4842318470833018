"""Keeping old classes without their images, by distillation (Shmelkov et al., 2017)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from detect.modeling.criterion import Targets
from detect.modeling.network import Network

KEEP_WEIGHT = 10.0


class Teacher:
    """A frozen network that holds a learning one to its own logits for the `kept` classes.

    Even a photo with no sheep in it shows how sheep-like the old model finds each thing, and that keeps most of
    what it knows of sheep.

    Args:
        network: the old model, under the same scheme and anchors as the learning one.
        outputs: what each of the learning network's logits stands for.
        kept: the old model's classes to keep.
    """

    def __init__(self, network: Network, outputs: Sequence[str | None], kept: Sequence[str]) -> None:
        self.network = network.eval().requires_grad_(False)
        self._old_columns = [network.scheme.outputs.index(name) for name in kept]
        self._new_columns = [outputs.index(name) for name in kept]

    def loss(self, images: Tensor, outputs: Mapping[str, Tensor], targets: Targets) -> Tensor:
        """[B, 3, H, W] images and the learning network's outputs -> a sum, to divide by the number of positives."""
        with torch.no_grad():
            old = self.network.class_head(self.network.levels(images))[..., self._old_columns]
        errors = (outputs["logits"][..., self._new_columns].float() - old.float()).square().mean((1, 2))
        # Weighing each image by its positives keeps the balance of the terms the same in sparse and crowded data.
        return KEEP_WEIGHT * (errors * (targets.classes > 0).sum(1).clamp(min=1)).sum()
