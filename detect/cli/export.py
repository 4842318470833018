"""`detect export`."""

import argparse

from detect.cli.predict import add_threshold_argument, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", required=True, metavar="FILE", help="a best.pt, or the word starter")
    parser.add_argument("--out", required=True, type=user_path, metavar="FILE", help="the .onnx file to write")
    parser.add_argument("--no-nms", action="store_true", help="give every anchor's box and scores instead")
    add_threshold_argument(parser)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as eval.max_detections=300")


def run(args: argparse.Namespace) -> None:
    from detect.api.export import export
    from detect.config import parse_overrides
    from detect.utils.terminal import console

    overrides = parse_overrides(args.overrides)
    with console.status("Exporting and checking"):
        agreement = export(
            args.checkpoint, args.out, nms=not args.no_nms, score_threshold=args.score_threshold, overrides=overrides
        )
    console.print(
        f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB). On {agreement.boxes:,} boxes, onnxruntime "
        f"is within {agreement.box_error:.1g} pixels and {agreement.score_error:.1g} in score of torch."
    )
