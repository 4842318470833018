"""`detect convert`."""

import argparse

from detect.cli import add_config_arguments
from detect.cli.predict import LABEL_FORMATS, user_path
from detect.errors import DetectError

_MODEL = "retinanet_resnet50_fpn_v2"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "detect convert data.root=FOLDER [key=value ...] --to FORMAT --out FOLDER\n"
        f"       detect convert {_MODEL} [--weights FILE] --out FILE"
    )
    add_config_arguments(parser)
    parser.add_argument("--to", choices=LABEL_FORMATS, help="the format to write a data set in")
    parser.add_argument("--weights", type=user_path, metavar="FILE", help="the model's weights (default: download)")
    parser.add_argument(
        "--out", required=True, type=user_path, metavar="PATH", help="the folder or checkpoint to write"
    )


def run(args: argparse.Namespace) -> None:
    if args.to and not args.weights:
        _convert_data(args)
    elif args.overrides == [_MODEL] and not args.to and not args.cfg:
        _convert_weights(args)
    else:
        raise DetectError(f"Give data.root=FOLDER and --to yolo, voc or coco; or else the model {_MODEL}.")


def _convert_data(args: argparse.Namespace) -> None:
    from detect.api.convert_data import convert_data
    from detect.config import parse_overrides
    from detect.utils.terminal import console

    done = convert_data(args.to, args.out, args.cfg, parse_overrides(args.overrides))
    for name, table in done.splits.items():
        console.print(f"{name or 'no splits'}: {len(table):,} images, {len(table.boxes):,} boxes")
    for note in done.notes:
        console.print(note, style="yellow")
    console.print(f"Wrote {args.out}.")


def _convert_weights(args: argparse.Namespace) -> None:
    from detect.api.convert import convert
    from detect.utils.terminal import console

    convert(args.out, args.weights)
    console.print(f"Wrote {args.out}. Predict with it, or fine-tune from it with model.init.")
