"""`detect eval`."""

import argparse

from detect.cli import add_config_arguments
from detect.cli.predict import add_runtime_argument, user_path
from detect.errors import DetectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--checkpoint", metavar="FILE", help="a checkpoint or .onnx file, to run on validation images")
    source.add_argument("--detections", metavar="PATH", help="comp4 files' folder, COCO results or predict's JSON")
    add_config_arguments(parser)
    add_runtime_argument(parser)
    parser.add_argument("--json", type=user_path, metavar="FILE", help="write the scores here")
    parser.add_argument(
        "--save-detections",
        metavar="PATH",
        help="write the detections: COCO results (.json), or a folder of comp4 files",
    )


def run(args: argparse.Namespace) -> None:
    from detect.api.evaluate import evaluate
    from detect.cli.scores import print_scores
    from detect.config import parse_overrides
    from detect.utils.files import write_json
    from detect.utils.overwriting import SCORES, guard_output

    overrides = parse_overrides(args.overrides)
    if args.json:
        guard_output(args.json, SCORES)
        if args.save_detections and user_path(args.save_detections).resolve() == args.json.resolve():
            raise DetectError("--json and --save-detections must name different files.")
    scores = evaluate(
        args.checkpoint,
        overrides,
        detections=args.detections,
        cfg=args.cfg,
        save_detections=args.save_detections,
        runtime=args.runtime,
    ).to_json()
    print_scores(scores)
    if args.json:
        write_json(args.json, scores)
