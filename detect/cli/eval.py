"""`detect eval`."""

import argparse
from pathlib import Path

from detect.cli import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--checkpoint", metavar="FILE", help="a checkpoint to run on its validation images")
    source.add_argument("--detections", metavar="PATH", help="a folder of comp4_det_* files, or a COCO results file")
    add_config_arguments(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the scores here")
    parser.add_argument(
        "--save-detections",
        metavar="PATH",
        help="write the detections: COCO results (.json), or a folder of comp4 files",
    )


def run(args: argparse.Namespace) -> None:
    from detect.api.evaluate import evaluate
    from detect.cli.scores import print_scores
    from detect.config import parse_overrides
    from detect.files import write_json

    overrides = parse_overrides(args.overrides)
    scores = evaluate(
        args.checkpoint, overrides, detections=args.detections, cfg=args.cfg, save_detections=args.save_detections
    ).to_json()
    print_scores(scores)
    if args.json:
        write_json(args.json, scores)
