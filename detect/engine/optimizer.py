"""The optimiser, and how fast each weight learns."""

from typing import Any

import torch

from detect.config import Config
from detect.engine.muon import MuonAdamW
from detect.modeling.network import Network


def build_optimizer(network: Network, config: Config) -> torch.optim.Optimizer:
    """A fused optimiser whose groups carry their `peak_lr`."""
    train = config.train
    scale = train.backbone_lr_scale if config.model.starts_trained else 1.0
    groups: dict[tuple[bool, ...], dict[str, Any]] = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            in_backbone, decays = name.startswith("backbone."), weight.ndim > 1
            # Muon is for hidden layers. Its cost grows with the cube of a matrix's side, so the backbone is left out.
            muon = train.optimizer == "muon" and decays and not in_backbone and ".outputs." not in name
            rates = {"peak_lr": train.lr * (scale if in_backbone else 1), "weight_decay": train.weight_decay * decays}
            group = groups.setdefault((in_backbone, decays, muon), {"params": [], "muon": muon, **rates})
            group["params"].append(weight)
    if train.optimizer == "sgd":
        return torch.optim.SGD(list(groups.values()), train.lr, train.momentum, fused=True)
    kind = MuonAdamW if train.optimizer == "muon" else torch.optim.AdamW
    return kind(list(groups.values()), train.lr, (train.momentum, 0.999), fused=True)
