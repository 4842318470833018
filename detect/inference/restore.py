"""From a checkpoint back to its config and network."""

from pathlib import Path

import torch

from detect.build import build_network, with_fitting_strides
from detect.config import Config, Overrides, dotted_keys, load_config
from detect.config.keys import describe_keys
from detect.errors import DetectError
from detect.modeling.kernel_bugs import move_to
from detect.modeling.network import Network
from detect.runs.checkpoint import Checkpoint
from detect.user_parts import NETWORK_PARTS, UserParts

# These say only where a run's first weights and anchors came from.
_STARTING_POINTS = (
    *(f"model.{key}" for key in ("pretrained", "backbone_weights", "detail_weights", "init", "keep_classes")),
    "anchors.fit",
)
_PLANNED = ("data.image_size", "data.resize", "augment.crop")
_NO_PARTS = UserParts()


def restore(
    path: str | Path, overrides: Overrides | None = None, parts: UserParts = _NO_PARTS
) -> tuple[Checkpoint, Config, Network]:
    """The checkpoint, its config under `overrides`, and its network on the CPU, ready to evaluate. Fetches nothing.

    Where it was trained says nothing about this machine, so `device` starts again from auto.
    """
    checkpoint = Checkpoint.load(path)
    stored = [(str(path), {**checkpoint.config, "device": "auto"})]
    # What the plan settled stands, since there is no training data here to plan by.
    overrides = {
        key: value for key, value in dotted_keys(overrides).items() if not (key in _PLANNED and value == "auto")
    }
    trained, config = load_config(stored=stored), load_config(overrides=overrides, stored=stored)
    _refuse_another_model(trained, config)
    parts.require([name for name in trained.user_parts if name in NETWORK_PARTS])
    with torch.random.fork_rng(devices=[]):  # the random weights are about to be replaced
        network = build_network(config, checkpoint.classes, parts)
    if config.data.size != trained.data.size:
        config = with_fitting_strides(config, network)
    checkpoint.load_into(network)
    return checkpoint, config, move_to(network, torch.device("cpu")).eval()


def _refuse_another_model(trained: Config, config: Config) -> None:
    """The weights would often load all the same, and then give wrong boxes or scores."""
    before = describe_keys(trained)
    for key, (value, _) in describe_keys(config).items():
        is_fixed = key.startswith(("model.", "anchors.", "loss.classification")) and key not in _STARTING_POINTS
        if is_fixed and value != before[key][0]:
            raise DetectError(
                f"{key} cannot change after training: these weights were trained with {before[key][0]}.\n"
                "To train on from them under other settings, start a new run with model.init."
            )
