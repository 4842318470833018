"""YOLO26n's neck, head and trainer on detect's ImageNet backbone, frozen as in voc_fast.yaml."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn import tasks

from detect.modeling.backbone import TimmBackbone
from tools.bench.baselines import loop

BACKBONE = "convnext_atto"
_FROZEN = ("stem", "stages_0", "stages_1", "conv_dw")  # everything up to stride 8, and the depthwise filters
_TAPS = {4: 80, 6: 160, 8: 320}  # YOLO26n's last layer at each of strides 8, 16 and 32, and our channels there
_LAST_TAP = max(_TAPS)


class Body(loop.Mixed):
    """RGB [B, 3, H, W] in 0..1 -> the three maps. Its trainer refuses bfloat16 on a CPU, so this part casts itself."""

    def __init__(self) -> None:
        super().__init__(TimmBackbone(BACKBONE, (256, 256)))

    def forward(self, images: Tensor) -> list[Tensor]:
        return super().forward(255 * images)

    def freeze(self) -> None:
        for name, weight in self.named_parameters():
            weight.requires_grad_(not any(part in name for part in _FROZEN))


def grafted_layers() -> dict[str, Any]:
    """YOLO26n's description, with `Body` in place of its stages. Every later layer keeps its number."""
    tasks.TorchVision = Body  # Of the layers that its parser knows, only this one may give several maps.
    layers = tasks.yaml_model_load("yolo26n.yaml")
    stages: list[list[Any]] = [[-1, 1, "nn.Identity", []] for _ in range(_LAST_TAP + 1)]
    stages[0] = [-1, 1, "TorchVision", [_TAPS[_LAST_TAP]]]
    for level, (number, channels) in enumerate(_TAPS.items()):
        stages[number] = [0, 1, "Index", [channels, level]]
    return layers | {"backbone": stages + layers["backbone"][_LAST_TAP + 1 :]}


class Trainer(DetectionTrainer):
    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> nn.Module:
        return super().get_model(grafted_layers(), None, verbose)

    def build_optimizer(self, model: Any, *args: Any, **keys: Any) -> torch.optim.Optimizer:
        """Its own optimiser, with the pretrained weights at a lower rate, as the other entrants have them."""
        body = model.model[0]
        body.freeze()
        optimizer, pretrained = super().build_optimizer(model, *args, **keys), set(body.parameters())
        for group in list(optimizer.param_groups):
            slow = [weight for weight in group["params"] if weight in pretrained]
            group["params"] = [weight for weight in group["params"] if weight not in pretrained]
            optimizer.add_param_group(group | {"params": slow, "lr": group["lr"] * loop.BACKBONE_LR_SCALE})
        return optimizer
