"""`detect convert`."""

import argparse

from detect.cli.predict import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", choices=["retinanet_resnet50_fpn_v2"], help="torchvision's name for the model")
    parser.add_argument("--weights", type=user_path, metavar="FILE", help="its state dict (default: download it)")
    parser.add_argument("--out", required=True, type=user_path, metavar="FILE", help="the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    from detect.api.convert import convert
    from detect.utils.terminal import console

    convert(args.out, args.weights)
    console.print(f"Wrote {args.out}. Predict with it, or fine-tune from it with model.init.")
