"""Any timm model as a source of feature maps at strides 8, 16 and 32."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from detect.errors import DetectError, suggest
from detect.modeling.layers import ChannelsLastGELU

STRIDES = (8, 16, 32)


class Backbone(nn.Module):
    """uint8 (or 0..255 float) RGB [B, 3, H, W] -> three maps [B, channels[i], H / stride, W / stride]."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: tuple[int, int], pretrained: bool = True, weights: Path | None = None) -> None:
        """`size` is the input's (width, height), which some transformers are built for."""
        super().__init__()
        self.body = _create(name, size, pretrained, weights)
        for path, layer in list(self.body.named_modules()):
            if type(layer) is timm.layers.GELU:
                self.body.set_submodule(path, ChannelsLastGELU())
        info = self.body.feature_info
        strides = info.reduction()
        if not set(STRIDES) <= set(strides):
            raise DetectError(
                f"model.backbone {name!r} has features at strides {sorted(set(strides))}, but 8, 16 and 32 are needed."
                "\nChoose a model with several stages, such as a ResNet, ConvNeXt or Swin."
            )
        last_at = {stride: index for index, stride in enumerate(strides)}
        self.picks = [last_at[stride] for stride in STRIDES]
        self.channels: list[int] = [info.channels()[index] for index in self.picks]
        self.fixed_size = bool(self.body.pretrained_cfg.get("fixed_input_size"))
        self.nhwc = getattr(self.body, "output_fmt", None) == "NHWC"
        for key in ("mean", "std"):
            self.register_buffer(key, 255 * torch.tensor(self.body.pretrained_cfg[key]).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) / self.std)
        return [maps[index].permute(0, 3, 1, 2) if self.nhwc else maps[index] for index in self.picks]


def _create(name: str, size: tuple[int, int], pretrained: bool, weights: Path | None) -> Any:
    # Only timm's own names: a hub address would make opening a checkpoint fetch something.
    if ":" in name or not timm.is_model(name):
        raise DetectError(f"model.backbone {name!r} is not a timm model.{suggest(name, timm.list_models())}")
    if weights and not weights.is_file():
        raise DetectError(f"model.backbone_weights: there is no file {weights}.")
    options: dict[str, Any] = {"pretrained_cfg_overlay": {"file": str(weights)}} if weights else {}
    # timm warns that the classifier's weights go unused, which is the point of features_only.
    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size[::-1]
        return timm.create_model(name, pretrained=pretrained or bool(weights), features_only=True, **options)
    except Exception as error:  # timm, the hub client and the weight readers each raise their own kinds
        advice = (
            "\nOffline, set model.backbone_weights=FILE; or train from scratch with model.pretrained=false."
            if pretrained and not weights
            else ""
        )
        reason = str(error).strip().partition("\n")[0][:300]
        raise DetectError(f"Could not load model.backbone {name!r}: {reason}{advice}") from error
    finally:
        logger.setLevel(level)
