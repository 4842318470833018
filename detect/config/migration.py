"""Reading the configs that earlier formats stored, so that they mean what they did."""

from collections.abc import Mapping
from typing import Any

CONFIG_VERSION = 3
VERSION_KEY = "format_version"  # in a run's config.yaml

# What each format did without these keys, beside what the formats after it did.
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
_FORMAT_2: dict[str, dict[str, Any]] = {
    "augment": {"crops_per_image": 1},
    "model": {"norm": "group", "box_coding": "deltas", "init": None},
    "train": {"balance_classes": False},
    "eval": {"box_voting": False},
}
_BEHAVIOUR = {1: _FORMAT_1, 2: _FORMAT_2}
# A run's config.yaml holds every one of these, which a recipe that someone wrote hardly does.
_ALWAYS_STORED = {"seed", "device", "output", "data", "augment", "model", "anchors", "matcher", "loss", "train", "eval"}


def from_format(version: int, config: dict[str, Any]) -> dict[str, Any]:
    """A nested config of format `version`, with every key that it lacks set as that format behaved."""
    for step in range(version, CONFIG_VERSION):
        config = config | {section: keys | (config.get(section) or {}) for section, keys in _BEHAVIOUR[step].items()}
    return config


def is_stored_config(values: Mapping[str, Any]) -> bool:
    """Whether the values of a YAML file are those of a run's config.yaml."""
    return values.keys() >= _ALWAYS_STORED


def migrated(values: dict[str, Any]) -> dict[str, Any]:
    """The values of a YAML file, without its format's version. A config.yaml of an earlier format is migrated.

    Raises ValueError if the file is of a later format.
    """
    values = dict(values)
    version = values.pop(VERSION_KEY, None)
    if version is None:  # Format 1 stated none.
        return from_format(1, values) if is_stored_config(values) and "user_parts" not in values else values
    if str(version) not in map(str, range(2, CONFIG_VERSION + 1)):
        raise ValueError(f"has format version {version}, and this release reads up to {CONFIG_VERSION}")
    return from_format(int(version), values)
