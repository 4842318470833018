"""effdet's EfficientDet-Lite0."""

from functools import partial

import effdet
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torchvision.transforms.functional import normalize

from detect.structures.ground_truth import GroundTruth
from tools.bench.baselines import loop


class EfficientDet(loop.Peer):
    side, batch_size = 256, 16

    def __init__(self) -> None:
        super().__init__()
        config = effdet.get_efficientdet_config("efficientdet_lite0")
        config.update({"image_size": (self.side, self.side), "num_classes": loop.CLASSES})
        config.norm_kwargs.momentum = 0.1  # its own 0.01 leaves the statistics behind in a short run
        network = effdet.EfficientDet(config, pretrained_backbone=True)
        self.pretrained = body = network.backbone
        loop.freeze(body.conv_stem, body.bn1, body.blocks[:3])
        self.trainer, self.predictor = effdet.DetBenchTrain(network), effdet.DetBenchPredict(network)
        self.trainer.model = self.predictor.model = loop.Mixed(network)

    def loss(self, images: Tensor, objects: GroundTruth) -> Tensor:
        places = [objects.images == index for index in range(len(images))]
        yxyx = objects.boxes[:, [1, 0, 3, 2]]
        targets = {"bbox": [yxyx[at] for at in places], "cls": [objects.labels[at].float() + 1 for at in places]}
        return self.trainer(_normalized(images), targets)["loss"]

    def detect(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        found = [rows[rows[:, 4] > 0.01] for rows in self.predictor(_normalized(images))]
        return [(rows[:, :4], rows[:, 4], rows[:, 5].to(torch.int64) - 1) for rows in found]


_normalized = partial(normalize, mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD)
efficientdet = partial(loop.train, EfficientDet)
