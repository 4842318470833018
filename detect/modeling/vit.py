"""Plain vision transformers as backbones. They have a single stride, so a small convolutional network adds detail.

The pyramid is made from the late blocks alone, as in ViTDet (Li et al., 2022), and the fine detail comes from
convolutions beside them, as in ViT-Adapter (Chen et al., 2023).
"""

import re
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detect.modeling.backbone import Backbone, TimmBackbone, create_timm_model

DETAIL_MODEL = "convnext_atto"
TOKEN_STRIDE = 16
_MOST_PLAIN_TOKENS = 1024
_OF_ANY_SIZE = ("vision_transformer", "deit", "eva")  # timm's families that resample their position embeddings
_OF_ONE_SIZE = ("beit", "vision_transformer_relpos")


def is_plain_vit(name: str) -> bool:
    return timm.models.is_model_in_modules(name, (*_OF_ANY_SIZE, *_OF_ONE_SIZE))


class ViTBackbone(Backbone):
    """A timm ViT, whose tokens join a convolutional network's maps at strides 16 and 32.

    Args:
        name, size, pretrained, weights: as for `TimmBackbone`.
        detail_weights: a file of weights for the convolutional network.
    """

    body: Any

    def __init__(
        self,
        name: str,
        size: tuple[int, int],
        pretrained: bool = True,
        weights: Path | None = None,
        detail_weights: Path | None = None,
    ) -> None:
        takes_any_size = timm.models.is_model_in_modules(name, _OF_ANY_SIZE)
        options = {"dynamic_img_size": True} if takes_any_size else {"img_size": _fixed_input(name, size)}
        body = create_timm_model(name, pretrained, weights, num_classes=0, **options)
        super().__init__(body, body.pretrained_cfg["mean"], body.pretrained_cfg["std"])
        self.takes_any_size = takes_any_size
        self.detail = TimmBackbone(DETAIL_MODEL, size, pretrained, detail_weights, key="model.detail_weights")
        self.patch = body.patch_embed.patch_size[0]
        # The last block knows best what is there, and an earlier one where it is.
        self.taps = [len(body.blocks) * 3 // 4 - 1, len(body.blocks) - 1]
        fine, middle, coarse = self.detail.channels
        self.strides, self.chosen = self.detail.strides, self.detail.chosen
        self.channels = [fine, middle + 2 * body.embed_dim, coarse + body.embed_dim]

    def tokens(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] images -> [B, 2 * embed_dim, H / 16, W / 16]: the earlier block's tokens, and the last one's."""
        # Whatever the size of a patch, the image is scaled so that there is a token for each cell of stride 16.
        sides = [side // TOKEN_STRIDE * self.patch for side in images.shape[2:]]
        scaled = F.interpolate(self._normalised(images), sides, mode="bilinear")
        self._choose_attention(scaled)
        tapped = self.body.forward_intermediates(
            scaled, indices=self.taps, norm=True, output_fmt="NCHW", intermediates_only=True
        )
        return torch.cat(tapped, 1)

    def all_maps(self, images: Tensor, tokens: Tensor | None = None) -> list[Tensor]:
        """Given the images' `tokens`, the ViT is not run."""
        tokens = self.tokens(images) if tokens is None else tokens
        last = tokens[:, self.body.embed_dim :]
        *fine, middle, coarse = self.detail.all_maps(images)
        middle, coarse = middle.to(tokens.dtype), coarse.to(tokens.dtype)  # or `cat` would widen the many tokens
        return [*fine, torch.cat([middle, tokens], 1), torch.cat([coarse, F.avg_pool2d(last, 2)], 1)]

    def _choose_attention(self, scaled: Tensor) -> None:
        """In bfloat16 on a CPU, two plain products take half the time of torch's fused attention, but more memory."""
        is_plain = torch.is_autocast_enabled("cpu") and scaled[0, 0].numel() <= _MOST_PLAIN_TOKENS * self.patch**2
        for block in self.body.blocks:
            block.attn.fused_attn = not is_plain

    def depths(self) -> dict[nn.Parameter, int]:
        """How many blocks from the ViT's end each of its weights is: 1 in the last block, and 0 after it."""
        count = len(self.body.blocks)
        depths = dict.fromkeys(self.body.parameters(), count + 1)
        for index, block in enumerate(self.body.blocks):
            depths |= dict.fromkeys(block.parameters(), count - index)
        return depths | dict.fromkeys(self.body.norm.parameters(), 0)


def _fixed_input(name: str, size: tuple[int, int]) -> tuple[int, int]:
    """The (height, width) that the ViT sees of a (width, height) input. timm's names state the patch's side."""
    patch = int(re.findall(r"patch(\d+)", name)[0])
    return size[1] // TOKEN_STRIDE * patch, size[0] // TOKEN_STRIDE * patch
