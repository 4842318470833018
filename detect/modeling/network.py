"""The whole network: backbone, neck and two heads, with the anchors that its outputs refer to."""

import torch
from torch import Tensor, nn

from detect.modeling.anchors import AnchorGenerator
from detect.modeling.backbone import Backbone
from detect.modeling.heads import Head
from detect.modeling.scheme import Scheme


class Network(nn.Module):
    """uint8 RGB [B, 3, H, W] -> logits [B, A, K] and box deltas [B, A, 4], in training and evaluation alike."""

    anchors: Tensor  # [A, 4], for an input of `size`

    def __init__(
        self,
        backbone: Backbone,
        neck: nn.Module,
        class_head: Head,
        box_head: Head,
        scheme: Scheme,
        anchor_generator: AnchorGenerator,
        size: tuple[int, int],
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.class_head, self.box_head = backbone, neck, class_head, box_head
        self.scheme, self.size = scheme, size
        self.grids = self.grids_at(size)
        self.place_anchors(anchor_generator)
        self.train()

    def place_anchors(self, generator: AnchorGenerator) -> None:
        levels = generator(self.size, self.grids)
        self.anchor_generator, self.level_sizes = generator, [len(level) for level in levels]
        self.register_buffer("anchors", torch.cat(levels).to(self.backbone.mean.device), persistent=False)

    def strides_fit(self) -> bool:
        return self.anchor_generator.fits(self.size, self.grids)

    @torch.no_grad()
    def grids_at(self, size: tuple[int, int]) -> list[tuple[int, int]]:
        """Each level's (columns, rows) for an input of (width, height) `size`.

        Backbones round odd sizes in different ways, so the grids are measured. That leaves it in evaluation mode.
        """
        blank = self.eval().backbone.mean.new_zeros(1, 3, size[1], size[0])
        return [(features.shape[3], features.shape[2]) for features in self.neck(self.backbone(blank))]

    def anchors_at(self, size: tuple[int, int]) -> tuple[Tensor, list[int]] | None:
        """The [A, 4] anchors for another input size and how many each level has; None if it cannot take that size."""
        try:
            grids = self.grids_at(size)
        except (AssertionError, RuntimeError, ValueError):  # Some backbones take only multiples of their windows.
            return None
        if not self.anchor_generator.fits(size, grids):
            return None
        levels = self.anchor_generator(size, grids)
        return torch.cat(levels).to(self.anchors.device), [len(level) for level in levels]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.neck(self.backbone(images))
        return self.class_head(maps), self.box_head(maps)
