"""`detect export`."""

import argparse

from detect.cli.predict import add_threshold_argument, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", required=True, metavar="FILE", help="a best.pt, or the word starter")
    parser.add_argument("--out", required=True, type=user_path, metavar="FILE", help="the .onnx file to write")
    parser.add_argument("--no-nms", action="store_true", help="give every anchor's box and scores instead")
    parser.add_argument("--int8", action="store_true", help="quantise it on the run's images, losing under 1 AP")
    add_threshold_argument(parser)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as eval.max_detections=300")


def run(args: argparse.Namespace) -> None:
    from detect.api.export import export
    from detect.config import parse_overrides
    from detect.utils.terminal import console

    overrides = parse_overrides(args.overrides)
    console.print("Exporting, checking and quantising." if args.int8 else "Exporting and checking.")
    agreement, quantised = export(
        args.checkpoint,
        args.out,
        nms=not args.no_nms,
        int8=args.int8,
        score_threshold=args.score_threshold,
        overrides=overrides,
    )
    console.print(
        f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB). On {agreement.boxes:,} boxes, the float32 graph "
        f"is within {agreement.box_error:.1g} pixels and {agreement.score_error:.1g} in score of torch."
    )
    if quantised:
        console.print(
            f"Its validation AP is {100 * quantised.ap:.1f} in INT8 and {100 * quantised.float_ap:.1f} in "
            f"float32: a loss of {100 * (quantised.float_ap - quantised.ap):.1f}. "
            f"{quantised.float_layers} of its {quantised.layers} layers stay in float."
        )
