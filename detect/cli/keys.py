"""`detect keys`."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", nargs="?", default="", help="list only the keys that start with this")


def run(args: argparse.Namespace) -> None:
    from detect.config.keys import describe_keys
    from detect.utils.terminal import console

    for key, (default, text) in describe_keys().items():
        if key.startswith(args.prefix):
            console.print(f"{key}={_as_typed(default)}\n    {text}")


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
