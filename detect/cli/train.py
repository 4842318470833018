"""`detect train`."""

import argparse
import os

from detect.cli import add_config_arguments
from detect.errors import DetectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--resume", metavar="RUN_FOLDER", help="go on with a stopped run")


def run(args: argparse.Namespace) -> None:
    from detect.config import load_config, parse_overrides

    overrides = parse_overrides(args.overrides)
    if args.resume and args.cfg:
        raise DetectError("A resumed run keeps its own config: give --resume or --cfg, not both.")
    if not args.resume:
        _ = load_config(args.cfg, overrides).data.folder  # a slip is reported before torch takes seconds to load

    from detect.api.train import resume, train
    from detect.cli.scores import print_scores
    from detect.terminal import console

    result = resume(args.resume, overrides) if args.resume else train(args.cfg, overrides)
    if os.environ.get("RANK", "0") == "0":
        print_scores(result.results)
        console.print(f"The results are in {result.output}: open {result.output / 'report.html'}")
