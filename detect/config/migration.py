"""Reading the configs that earlier formats stored, so that they mean what they did."""

from typing import Any

# What format 1 did, under the keys that it lacked.
_FORMAT_1 = {"data": {"pixel_range": "format_1", "missing_labels": "background"}}


def from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    """A nested config of format 1, with every key that it lacks set as that format behaved."""
    return config | {section: keys | config.get(section, {}) for section, keys in _FORMAT_1.items()}
