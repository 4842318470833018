"""Merging recipes and overrides into one checked config."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from detect.config.keys import SECTIONS, describe_keys
from detect.config.migration import is_stored_config
from detect.config.recipes import SHIPPED, parse_yaml, read_recipe
from detect.config.schema import Config
from detect.errors import DetectError, suggest

Overrides = Mapping[str, Any]
ValueLayer = tuple[str, Overrides]  # (where the values came from, the values)

_DEFAULTS = {key: default for key, (default, _) in describe_keys().items()}
_KEYS = list(_DEFAULTS)
_BY_CLASS = ("loss.class_weights", "data.rename")  # These may also be given a class at a time: data.rename.pup=dog.
_OVERRIDE = "Override"


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    """Turn `key=value` words into overrides. Only lists, mappings and null are parsed, so paths stay as typed."""
    overrides: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise DetectError(f"Expected key=value, such as train.epochs=12, but got {word!r}.")
        overrides.pop(key, None)  # the later word also takes the later place
        if text[:1] + text[-1:] in ("[]", "{}"):
            overrides[key] = parse_yaml(text, f"The value of {key}")
        else:
            overrides[key] = None if text in ("null", "None") else text
    return overrides


def load_config(
    cfg: str | Path | None = None, overrides: Overrides | None = None, *, stored: Sequence[ValueLayer] = ()
) -> Config:
    """The schema's defaults, then the recipe `cfg`, then values `stored` in a checkpoint, then `overrides`.

    Keys may be dotted ("train.lr") or nested.
    """
    return merge_layers(config_layers(cfg, overrides, stored))


def config_layers(
    cfg: str | Path | None, overrides: Overrides | None, stored: Sequence[ValueLayer] = ()
) -> list[ValueLayer]:
    """The layers of values that `load_config` merges, the weakest first."""
    return [*(read_recipe(cfg) if cfg else []), *stored, (_OVERRIDE, overrides or {})]


def merge_layers(layers: Sequence[ValueLayer]) -> Config:
    """One checked config, in which a later layer's value wins."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, layer in layers:
        given, before = set(), _DEFAULTS | values
        for key, value in _dotted(layer, origin):
            if key in given and origin != _OVERRIDE:
                raise DetectError(f"{origin}: the key {key!r} is repeated.")
            given.add(key)
            if mapping := _mapping_of(key):
                earlier = values.get(mapping)
                value = {**(earlier if isinstance(earlier, dict) else {}), key.removeprefix(f"{mapping}."): value}
                key = mapping
            values[key], origins[key] = value, origin
        if "data.root" in given:
            _follow_root(values, given)
        for key in _outdated_keys(before, _DEFAULTS | values) - given:
            values.pop(key, None)
    return _validate(values, origins)


def keys_set_by_user(layers: Sequence[ValueLayer]) -> list[str]:
    """The dotted keys of the layers that the user wrote: not shipped recipes, nor a run's config.yaml."""
    own = [layer for origin, layer in layers if Path(origin).parent != SHIPPED and not is_stored_config(layer)]
    return [key for layer in own for key in dotted_keys(layer)]


def dotted_keys(overrides: Overrides | None) -> dict[str, Any]:
    """The same values under dotted keys, however they were nested."""
    return dict(_dotted(overrides or {}, _OVERRIDE))


def _dotted(layer: Overrides, origin: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in layer.items():
        key = f"{prefix}{name}"
        if key in SECTIONS:
            if value is not None and not isinstance(value, Mapping):
                example = next(known for known in _KEYS if known.startswith(f"{key}."))
                raise DetectError(f"{origin}: {key} is a group of keys, such as {example}, and takes no value.")
            yield from _dotted(value or {}, origin, f"{key}.")
        elif key in _KEYS or _mapping_of(key):
            yield key, value
        else:
            same_name = [known for known in _KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
            hint = f" Did you mean {' or '.join(map(repr, same_name))}?" if same_name else ""
            hint = hint or suggest(key, [*_KEYS, *SECTIONS, "extends"])
            raise DetectError(f"{origin}: unknown key {key!r}.{hint}\n`detect keys` lists them all.")


def _mapping_of(key: str) -> str | None:
    return next((mapping for mapping in _BY_CLASS if key.startswith(f"{mapping}.")), None)


def _follow_root(values: dict[str, Any], given: set[str]) -> None:
    """Forget what earlier layers said about their own data set, now that the root points at another."""
    if "data.if_missing" in given:
        return
    values.pop("data.if_missing", None)  # a mistyped folder must not start a download
    for key in {"data.train", "data.val"} - given:
        try:
            data = Config.model_validate({"data": {"root": values["data.root"], "train": values.get(key)}}).data
        except ValidationError:
            return  # reported with the other faults
        if data.root and not any(data.root.joinpath(*Path(source).parts[:1]).exists() for source in data.train):
            values.pop(key, None)


def _outdated_keys(before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """The keys whose earlier values were meant for another kind of anchor, another optimiser or another backbone."""
    outdated = set()
    kinds = [before["anchors.kind"], after["anchors.kind"]]
    if kinds[0] != kinds[1]:
        outdated |= {"anchors.ratios", "anchors.scales", "anchors.per_cell", "anchors.variances"}
        if "ssd" in kinds:  # Its sizes are not one for each level.
            outdated |= {"anchors.sizes", "anchors.reference_size", "anchors.strides"}
    if before["train.optimizer"] != after["train.optimizer"]:
        outdated |= {"train.lr", "train.backbone_lr_scale", "train.weight_decay"}
    if before["model.backbone"] != after["model.backbone"]:
        outdated.add("train.drop_path")
    return outdated


def _validate(values: dict[str, Any], origins: dict[str, str]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"][: 2 if fault["loc"][0] in SECTIONS else 1]))
            reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if key in SECTIONS:
                files = dict.fromkeys(origin for name, origin in origins.items() if name in reason)
                faults[key] = f"{', '.join(files) or 'Config'}: {reason}."
            elif key in values:
                choices = re.findall(r"'(\w+)'", reason) if fault["type"] == "literal_error" else []
                hint = suggest(values[key], choices) if isinstance(values[key], str) else ""
                faults.setdefault(key, f"{origins[key]}: {key} is {reprlib.repr(values[key])}, but {reason}.{hint}")
        raise DetectError("\n".join(faults.values())) from None
