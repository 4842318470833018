"""Sorting a network's weights into the optimiser's groups."""

from collections.abc import Mapping
from typing import Any

from torch import nn


def parameter_groups(
    network: nn.Module,
    lr: float,
    backbone_lr: float,
    weight_decay: float,
    muon: bool,
    rate_scales: Mapping[nn.Parameter, float] | None = None,
) -> list[dict[str, Any]]:
    """The weights that learn, in groups with their `peak_lr`, their `weight_decay` and whether they take `muon`.

    `rate_scales` multiply some weights' rates.
    """
    groups: dict[tuple[float, ...], dict[str, Any]] = {}
    for name, weight in network.named_parameters():
        if not weight.requires_grad:
            continue
        in_backbone = name.startswith("backbone.")
        is_matrix = weight.ndim > 1  # Biases and normalisation layers do not decay.
        # Muon is for hidden layers. Its cost grows with the cube of a matrix's side, so the backbone is left out.
        is_hidden = is_matrix and not in_backbone and ".outputs." not in name and not name.startswith("branches.")
        scale = (rate_scales or {}).get(weight, 1.0)
        settings = {
            "params": [],
            "muon": muon and is_hidden,
            "peak_lr": scale * (backbone_lr if in_backbone else lr),
            "weight_decay": weight_decay if is_matrix else 0.0,
        }
        groups.setdefault((in_backbone, is_matrix, muon and is_hidden, scale), settings)["params"].append(weight)
    return list(groups.values())
