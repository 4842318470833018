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
        # Backbones round odd sizes in different ways, so the grids are measured rather than worked out.
        with torch.no_grad():
            maps = neck(backbone.eval()(torch.zeros(1, 3, size[1], size[0])))
        levels = anchor_generator(size, [(features.shape[3], features.shape[2]) for features in maps])
        self.level_sizes = [len(level) for level in levels]
        self.register_buffer("anchors", torch.cat(levels), persistent=False)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.neck(self.backbone(images))
        return self.class_head(maps), self.box_head(maps)
