"""Settings: the typed schema, and reading it from recipes and overrides."""

from detect.config.load import Overrides, ValueLayer, dotted_keys, load_config, parse_overrides
from detect.config.schema import Config

__all__ = ["Config", "Overrides", "ValueLayer", "dotted_keys", "load_config", "parse_overrides"]
