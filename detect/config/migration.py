"""Reading the configs that earlier formats stored, so that they mean what they did."""

from collections.abc import Mapping
from typing import Any

CONFIG_VERSION = 2
VERSION_KEY = "format_version"  # in a run's config.yaml

# What format 1 did without each of these keys. Its other keys had the defaults that they have now.
_FORMAT_1: dict[str, dict[str, Any]] = {
    "data": {"pixel_range": "format_1", "missing_labels": "background", "image_size": 320, "resize": "stretch"},
    "anchors": {"kind": "retinanet"},
    "matcher": {"kind": "iou"},
    "loss": {"classification": "sigmoid_focal", "box": "log_cosh", "box_weight": 1.0},
    "train": {
        "optimizer": "adamw",
        "lr": 1e-3,
        "backbone_lr_scale": 0.1,
        "weight_decay": 0.05,
        "schedule": "cosine",
        "freeze_depthwise": False,
        "start_scale": 1.0,
    },
}
# A run's config.yaml holds every one of these, which a recipe that someone wrote hardly does.
_ALWAYS_STORED = {"seed", "device", "output", "data", "augment", "model", "anchors", "matcher", "loss", "train", "eval"}


def from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    """A nested config of format 1, with every key that it lacks set as that format behaved."""
    return config | {section: keys | (config.get(section) or {}) for section, keys in _FORMAT_1.items()}


def is_stored_config(values: Mapping[str, Any]) -> bool:
    """Whether the values of a YAML file are those of a run's config.yaml."""
    return values.keys() >= _ALWAYS_STORED


def migrated(values: dict[str, Any]) -> dict[str, Any]:
    """The values of a YAML file, without its format's version. A format 1 config.yaml, which has none, is migrated.

    Raises ValueError if the file is of a later format.
    """
    values = dict(values)
    version = values.pop(VERSION_KEY, None)
    if version is None:
        return from_format_1(values) if is_stored_config(values) and "user_parts" not in values else values
    if str(version) != str(CONFIG_VERSION):
        raise ValueError(f"has format version {version}, and this release reads up to {CONFIG_VERSION}")
    return values
