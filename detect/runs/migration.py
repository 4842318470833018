"""Bringing a checkpoint of an earlier format up to the present one."""

from typing import Any

from detect.config.migration import from_format


def migrated_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a checkpoint of any format, as the present one holds it."""
    stored = stored | {"config": from_format(stored["version"], stored["config"])}
    if stored["version"] > 1 or not stored.get("training"):
        return stored
    state = dict(stored["training"]["state"])
    state.pop("best_map")  # That was a score of another kind. The next validation sets the present one.
    totals = dict(state["current"])
    losses = {name: totals.pop(name) for name in ("class_loss", "box_loss")}
    state["current"] = totals | {"losses": losses}
    return stored | {"training": stored["training"] | {"state": state}}
