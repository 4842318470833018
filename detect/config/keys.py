"""The schema as a flat list of dotted keys."""

from typing import Any, Literal, get_args, get_origin

from detect.config.schema import Config, Section

SECTIONS = [name for name, value in Config() if isinstance(value, Section)]


def describe_keys(config: Config | None = None) -> dict[str, tuple[Any, str]]:
    """Each dotted key, with its value in `config` or else its default (as plain data), and its help."""
    defaults = (config or Config()).model_dump(mode="json")
    keys = {}
    for name, field in Config.model_fields.items():
        if name in SECTIONS:
            for key, inner in type(field.default).model_fields.items():
                keys[f"{name}.{key}"] = (defaults[name][key], inner.description)
        else:
            keys[name] = (defaults[name], field.description)
    return keys


def choices_of(key: str) -> tuple[str, ...]:
    """The values of a dotted key that takes one of a few words; or nothing."""
    section, _, name = key.rpartition(".")
    annotation = type(getattr(Config(), section) if section else Config()).model_fields[name].annotation
    return get_args(annotation) if get_origin(annotation) is Literal else ()
