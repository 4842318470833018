"""torchvision's RetinaNet (ResNet-18) and SSDlite (MobileNetV3), with timm's ImageNet weights."""

from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.models.detection.ssdlite import SSDLiteHead, _mobilenet_extractor
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from detect.structures.ground_truth import GroundTruth
from tools.bench.baselines import loop

POSTPROCESS: dict[str, Any] = {"score_thresh": 0.01, "nms_thresh": 0.5, "detections_per_img": 100}


class MixedHead(loop.Mixed):
    def compute_loss(self, *inputs: Any) -> Any:
        return self.inner.compute_loss(*inputs)  # type: ignore[operator]


class Torchvision(loop.Peer):
    def __init__(self, model: Any, pretrained: nn.Module, side: int, batch_size: int, first_label: int) -> None:
        super().__init__()
        self.model, self.pretrained = model, pretrained
        self.side, self.batch_size, self.first_label = side, batch_size, first_label

    def loss(self, images: Tensor, objects: GroundTruth) -> Tensor:
        places = [objects.images == index for index in range(len(images))]
        targets = [{"boxes": objects.boxes[at], "labels": objects.labels[at] + self.first_label} for at in places]
        return torch.stack([*self.model(list(images), targets).values()]).sum()

    def detect(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        return [(each["boxes"], each["scores"], each["labels"] - self.first_label) for each in self.model(list(images))]


def build_retinanet(side: int = 256, width: int = 128) -> Torchvision:
    """The v2 head (group norm and GIoU), at half its usual width: at full width it sees too few images."""
    body = models.resnet18()
    body.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    stages = {"layer2": "0", "layer3": "1", "layer4": "2"}
    backbone = BackboneWithFPN(body, stages, [128, 256, 512], width, LastLevelP6P7(512, width))
    head = RetinaNetHead(width, 9, loop.CLASSES, norm_layer=partial(nn.GroupNorm, 32))
    head.regression_head._loss_type = "giou"
    model = detection.RetinaNet(backbone, loop.CLASSES, min_size=side, max_size=side, head=head, **POSTPROCESS)
    model.backbone, model.head = loop.Mixed(backbone), MixedHead(head)
    loop.freeze(body.conv1, body.bn1, body.layer1)
    return Torchvision(model, backbone.body, side, batch_size=8, first_label=0)


def build_ssdlite(side: int = 256) -> Torchvision:
    # The package's own builder halves the last stage unless it can fetch its own weights, so this one follows it.
    body = models.mobilenet_v3_large(norm_layer=nn.BatchNorm2d)
    weights = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True).state_dict().values()
    body.features.load_state_dict(dict(zip(body.features.state_dict(), weights, strict=False)))  # in the same order
    backbone = _mobilenet_extractor(body, 6, nn.BatchNorm2d)
    anchors = DefaultBoxGenerator([[2, 3]] * 6, min_ratio=0.2, max_ratio=0.95)
    channels = detection._utils.retrieve_out_channels(backbone, (side, side))
    head = SSDLiteHead(channels, anchors.num_anchors_per_location(), loop.CLASSES + 1, nn.BatchNorm2d)
    model = detection.ssd.SSD(backbone, anchors, (side, side), loop.CLASSES + 1, head=head, **POSTPROCESS)
    # On a CPU its depthwise convolutions make bfloat16 a quarter slower than float32.
    model.backbone, model.head = loop.Mixed(backbone, on_cpu=False), MixedHead(head, on_cpu=False)
    loop.freeze(body.features[:7])
    return Torchvision(model, backbone.features, side, batch_size=16, first_label=1)


retinanet = partial(loop.train, build_retinanet)
ssdlite = partial(loop.train, build_ssdlite)
