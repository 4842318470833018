"""Which weights learn, and how fast."""

from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from detect.config import Config
from detect.modeling.network import Network


def batch_norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def build_optimizer(network: Network, config: Config) -> torch.optim.Optimizer:
    """A fused optimiser whose groups carry their `peak_lr`. Also freezes what the config freezes."""
    train, model = config.train, config.model
    scale = train.backbone_lr_scale if model.pretrained or model.backbone_weights or model.init else 1.0
    network.backbone.requires_grad_(scale > 0)
    if train.freeze_norm:
        for layer in batch_norms(network):
            layer.requires_grad_(False)
    groups: dict[tuple[bool, bool], dict[str, Any]] = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            in_backbone, decays = name.startswith("backbone."), weight.ndim > 1
            group = {"peak_lr": train.lr * (scale if in_backbone else 1), "weight_decay": train.weight_decay * decays}
            groups.setdefault((in_backbone, decays), {"params": [], **group})["params"].append(weight)
    if train.optimizer == "sgd":
        return torch.optim.SGD(list(groups.values()), train.lr, train.momentum, fused=True)
    return torch.optim.AdamW(list(groups.values()), train.lr, (train.momentum, 0.999), fused=True)
