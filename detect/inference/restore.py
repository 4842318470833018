"""From a checkpoint back to its config and network."""

from pathlib import Path

import torch

from detect.build import build_network
from detect.checkpoint import Checkpoint
from detect.config import Config, Overrides, load_config
from detect.errors import DetectError
from detect.modeling.network import Network


def restore(path: str | Path, overrides: Overrides | None = None) -> tuple[Checkpoint, Config, Network]:
    """The checkpoint, its config under `overrides`, and its network on the CPU, ready to evaluate. Fetches nothing.

    Where it was trained says nothing about this machine, so `device` starts again from auto.
    """
    checkpoint = Checkpoint.load(path)
    config = load_config(overrides=overrides, stored=[(str(path), {**checkpoint.config, "device": "auto"})])
    with torch.random.fork_rng(devices=[]):  # the random weights are about to be replaced
        network = build_network(config, checkpoint.classes)
    try:
        network.load_state_dict(checkpoint.model)
    except RuntimeError as error:
        raise DetectError(
            f"The weights in {path} do not fit the network that the config describes. "
            "The model and anchors keys and loss.classification cannot change after training."
        ) from error
    return checkpoint, config, network.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
