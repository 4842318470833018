"""The `detect` command.

Each command is the module of its name, with `add_arguments(parser)` and `run(args)`. Modules import their heavy
parts inside `run`, so that `--help` answers at once.
"""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from detect import __version__
from detect.errors import DetectError
from detect.utils.text import printable_lines

COMMANDS = {
    "train": "train a detector, or resume a run",
    "eval": "score a checkpoint, or another detector's results",
    "check": "look a data set over before training on it",
    "audit": "find the labels that are likely to be wrong",
    "predict": "find objects in images, folders and video",
    "export": "write a checkpoint as ONNX",
    "report": "write an HTML page on one run, or comparing several",
    "convert": "write a data set in another format, or torchvision's COCO weights as a checkpoint",
    "keys": "list every config key with its default",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    top = argparse.ArgumentParser(
        prog="detect",
        description="Train, score and use object detectors.",
        epilog="commands:\n" + "\n".join(f"  {name:9}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"detect {__version__}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see below; COMMAND --help says more")
    name = top.parse_args(words[:1] or ["--help"]).command

    command = import_module(f"detect.cli.{name}")
    parser = argparse.ArgumentParser(
        prog=f"detect {name}", description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}."
    )
    command.add_arguments(parser)
    return exit_status(command.run, parser.parse_intermixed_args(words[1:]))


def exit_status(run: Callable[[argparse.Namespace], int | None], args: argparse.Namespace) -> int:
    """Call `run`, turning what a user can mend, and being stopped, into a plain message and a status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a run
    try:
        return run(args) or 0
    except (DetectError, OSError) as error:
        print(printable_lines(f"error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(printable_lines(str(stop)) or "Interrupted.", file=sys.stderr)
        return getattr(stop, "exit_status", 130)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """`args.cfg` and `args.overrides`, the words for `detect.config.parse_overrides`."""
    parser.add_argument("--cfg", metavar="FILE", help="a YAML config, or the name of a shipped recipe")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="config keys to set; see `detect keys`")
