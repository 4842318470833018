"""`detect keys`."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", nargs="?", default="", help="list only the keys that start with this")


def run(args: argparse.Namespace) -> None:
    from detect.config.schema import describe_keys

    for key, (default, text) in describe_keys().items():
        if key.startswith(args.prefix):
            print(f"{key}={default if isinstance(default, str) else json.dumps(default)}\n    {text}")
