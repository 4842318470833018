"""`detect keys`."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", nargs="?", default="", help="list only the keys that start with this")


def run(args: argparse.Namespace) -> None:
    from detect.config import DEFAULT_RECIPE, load_config
    from detect.config.schema import describe_keys
    from detect.terminal import console

    without_recipe = describe_keys(load_config(DEFAULT_RECIPE))
    for key, (default, text) in describe_keys().items():
        if key.startswith(args.prefix):
            other = without_recipe[key][0]
            note = "" if other == default else f"  (with no --cfg: {_as_typed(other)})"
            console.print(f"{key}={_as_typed(default)}{note}\n    {text}")


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
