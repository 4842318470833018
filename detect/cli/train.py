"""`detect train`."""

import argparse
import os
from pathlib import Path
from typing import Any

from detect.cli import add_config_arguments
from detect.errors import DetectError
from detect.user_parts import UserParts
from detect.utils.text import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--resume", metavar="RUN", help="go on with a stopped run, from its folder or its last.pt")


def run(args: argparse.Namespace) -> None:
    from detect.config import load_config, parse_overrides

    overrides = parse_overrides(args.overrides)
    if args.resume and args.cfg:
        raise DetectError("A resumed run keeps its own config: give --resume or --cfg, not both.")
    if not args.resume:
        config = load_config(args.cfg, overrides)  # a slip is reported before torch takes seconds to load
        UserParts().require(config.user_parts)
        _ = config.data.folder

    from detect.api.resume import resume
    from detect.api.train import train
    from detect.cli.scores import print_scores
    from detect.utils.terminal import console

    result = resume(args.resume, overrides) if args.resume else train(args.cfg, overrides)
    if os.environ.get("RANK", "0") == "0":
        print_scores(result.results)
        for line in _closing_lines(result.results, result.checkpoint):
            console.print(line)
        console.print(f"The results are in {result.output}: open {result.output / 'report.html'}")


def _closing_lines(results: dict[str, Any], checkpoint: Path) -> list[str]:
    lines = []
    if lost := results.get("lost_images"):
        lines.append(f"{counted(len(lost), 'training image')} could not be read in mid-run: see results.json.")
    if "learnt_nothing" in results:
        return [*lines, "This run was too short to learn anything. Train for longer before you use its model."]
    best = results.get("best") if checkpoint.name == "best.pt" else None
    scores = f"mAP {(best or results)['map']:.2%}"
    if "ap" in results:
        scores += f", AP {(best or results)['ap']:.2%} over IoU 0.5 to 0.95"
    if best and best["epoch"] != results["epochs"]:
        return [*lines, f"Use {checkpoint}, from epoch {best['epoch']}, which beats the final weights: {scores}."]
    return [*lines, f"Use {checkpoint}, which holds the final weights: {scores}."]
