"""Backbones: any timm model, or a user's module, as a source of feature maps at strides 8, 16 and 32."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from detect.errors import DetectError, suggest
from detect.modeling.layers import ChannelsLastGELU, OneDNNLinear

STRIDES = (8, 16, 32)
_WEIGHTS_KEY = "model.backbone_weights"


class Backbone(nn.Module):
    """uint8 (or 0..255 float) RGB [B, 3, H, W] -> a [B, channels[i], H / stride, W / stride] map for each of STRIDES.

    Args:
        body: normalised images -> all its maps.
        mean, std: of the pixels that `body` expects, in 0..1.
    """

    mean: Tensor
    std: Tensor
    takes_any_size = True

    def __init__(self, body: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.body = body
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(1, 3, 1, 1))

    def all_maps(self, images: Tensor) -> list[Tensor]:
        """Every map of the body, as [B, C, h, w], at `self.strides`."""
        maps = self.body(self._normalised(images))
        return list(maps.values() if isinstance(maps, Mapping) else maps)

    def forward(self, images: Tensor, **known: Tensor) -> list[Tensor]:
        """`known` is what a kind of backbone need not then work out, such as a ViT's tokens."""
        maps = self.all_maps(images, **known)
        return [maps[index] for index in self.chosen]

    def _normalised(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # As a subtraction and a division, it takes a third of an INT8 graph's time.
            return F.batch_norm(images, self.mean.flatten(), self.std.flatten() ** 2, eps=1e-12)
        return (images - self.mean) / self.std

    def _choose_maps(self, strides: Sequence[int], channels: Sequence[int], name: str) -> None:
        if not set(STRIDES) <= set(strides):
            raise DetectError(
                f"{name} has features at strides {sorted(set(strides))}, but 8, 16 and 32 are needed.\n"
                "Choose a model with several stages, such as a ResNet, ConvNeXt or Swin; or a plain ViT."
            )
        last_at = {stride: index for index, stride in enumerate(strides)}
        self.strides = list(strides)
        self.chosen = [last_at[stride] for stride in STRIDES]
        self.channels = [channels[index] for index in self.chosen]


class TimmBackbone(Backbone):
    """A timm model, with the strides, channels and normalisation that it states.

    Args:
        name: timm's name for it.
        size: the input's (width, height), which some transformers are built for.
        pretrained: whether to fetch its ImageNet weights.
        weights: a file to read them from instead.
        key: the config key that names that file, for messages.
        drop_path: the rate of stochastic depth (Huang et al., 2016), in training.
    """

    def __init__(
        self,
        name: str,
        size: tuple[int, int],
        pretrained: bool = True,
        weights: Path | None = None,
        key: str = _WEIGHTS_KEY,
        drop_path: float = 0.0,
    ) -> None:
        stated = timm.get_pretrained_cfg(name.partition(".")[0])
        options: dict[str, Any] = {"img_size": size[::-1]} if stated and stated.fixed_input_size else {}
        if drop_path:  # Not every model has the option.
            options["drop_path_rate"] = drop_path
        body = create_timm_model(name, pretrained, weights, key, features_only=True, **options)
        super().__init__(body, body.pretrained_cfg["mean"], body.pretrained_cfg["std"])
        for path, layer in list(body.named_modules()):
            if type(layer) is timm.layers.GELU:
                body.set_submodule(path, ChannelsLastGELU())
        self._choose_maps(body.feature_info.reduction(), body.feature_info.channels(), f"model.backbone {name!r}")
        self.takes_any_size = not body.pretrained_cfg.get("fixed_input_size")
        self.is_nhwc = getattr(body, "output_fmt", None) == "NHWC"

    def all_maps(self, images: Tensor) -> list[Tensor]:
        return [features.permute(0, 3, 1, 2) if self.is_nhwc else features for features in super().all_maps(images)]


class ModuleBackbone(Backbone):
    """A user's module, whose strides and channels are measured on an input of (width, height) `size`.

    Its images are normalised as its `pretrained_cfg` says, if it has timm's, and otherwise as ImageNet's are.
    """

    def __init__(self, body: nn.Module, size: tuple[int, int]) -> None:
        stated = getattr(body, "pretrained_cfg", {})
        super().__init__(body.cpu(), stated.get("mean", IMAGENET_DEFAULT_MEAN), stated.get("std", IMAGENET_DEFAULT_STD))
        with torch.no_grad():
            maps = self.eval().all_maps(torch.zeros(1, 3, size[1], size[0]))
        if not all(isinstance(features, Tensor) and features.ndim == 4 for features in maps):
            raise DetectError("backbone must return a list of [batch, channels, height, width] maps.")
        strides = [2 ** round(math.log2(size[0] / features.shape[3])) for features in maps]
        self._choose_maps(strides, [features.shape[1] for features in maps], "backbone")
        self.train()


def create_timm_model(
    name: str, pretrained: bool, weights: Path | None, key: str = _WEIGHTS_KEY, **options: Any
) -> Any:
    """`timm.create_model`, whose failures become DetectErrors. The arguments are those of `TimmBackbone`."""
    # Only timm's own names: a hub address would make opening a checkpoint fetch something.
    if ":" in name or not timm.is_model(name):
        raise DetectError(f"model.backbone {name!r} is not a timm model.{suggest(name, timm.list_models())}")
    if weights and not weights.is_file():
        raise DetectError(f"{key}: there is no file {weights}.")
    if weights:
        options["pretrained_cfg_overlay"] = {"file": str(weights)}
    # timm warns that the classifier's weights go unused, which is the point of features_only.
    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        model = timm.create_model(name, pretrained=pretrained or bool(weights), **options)
    except Exception as error:  # timm, the hub client and the weight readers each raise their own kinds
        advice = (
            f"\nOffline, set {key}=FILE; or train from scratch with model.pretrained=false."
            if pretrained and not weights
            else ""
        )
        reason = str(error).strip().partition("\n")[0][:300]
        raise DetectError(f"Could not load model.backbone {name!r}: {reason}{advice}") from error
    finally:
        logger.setLevel(level)
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = OneDNNLinear
    return model
