"""`detect predict`."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from detect.errors import DetectError
from detect.utils.text import counted, first_few

LABEL_FORMATS = ("yolo", "voc", "coco")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", required=True, metavar="FILE", help="a best.pt, an .onnx file, or starter")
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="images, videos or folders of them; or keys, such as device=cpu"
    )
    parser.add_argument("--out", type=user_path, metavar="FOLDER", help="for what is written (default: in runs/)")
    parser.add_argument("--json", type=user_path, metavar="FILE", help="for the detections; alone, nothing is drawn")
    parser.add_argument("--counts", type=user_path, metavar="FILE", help="a CSV of each image's objects by class")
    parser.add_argument("--crops", action="store_true", help="also save each object, in a folder for its class")
    parser.add_argument("--labels", choices=LABEL_FORMATS, help="write a data set to correct, and no drawn copies")
    parser.add_argument("--classes", nargs="+", default=[], metavar="NAME", help="report only these classes")
    add_threshold_argument(parser)
    add_runtime_argument(parser)
    parser.add_argument(
        "--tile",
        nargs="?",
        const="",
        metavar="PIXELS",
        help="also search overlapping tiles, for small things in large photos (default size: a training image's)",
    )


def add_threshold_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--score-threshold", type=float, metavar="X", help="keep scores over this (default: the best F1 on validation)"
    )


def add_runtime_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        default="auto",
        choices=("auto", "onnxruntime", "openvino"),
        help="what runs an .onnx file (default: the fastest that is installed)",
    )


def user_path(word: str) -> Path:
    return Path(os.path.expanduser(word))  # noqa: PTH111 (pathlib's raises on a file named "~x.jpg")


def run(args: argparse.Namespace) -> int:
    words = args.inputs
    tile: bool | int = args.tile is not None
    if tile and re.fullmatch(r"-?\d+", args.tile):
        tile = int(args.tile)
    elif args.tile:  # as in `--tile photo.jpg`
        words = [args.tile, *words]
    keys = [word for word in words + args.classes if _is_key(word)]
    words, classes = ([word for word in each if word not in keys] for each in (words, args.classes))
    if not words and len(classes) > 1:  # as in `--classes cat dog photos`
        words = [classes.pop()]
    inputs = [user_path(word) for word in words]
    if not inputs:
        raise DetectError("Name at least one image, video or folder.")
    if not any(path.exists() for path in inputs):  # said before torch takes seconds to load
        raise DetectError(f"There is no {inputs[0]}{', nor any of the other inputs' * (len(inputs) > 1)}.")

    from detect.api.predict import describe_passed_over, predict_files
    from detect.utils.terminal import console

    done = predict_files(
        args.checkpoint,
        inputs,
        out=args.out,
        json=args.json,
        counts=args.counts,
        crops=args.crops,
        labels=args.labels,
        classes=classes,
        score_threshold=args.score_threshold,
        tile=tile,
        runtime=args.runtime,
        overrides=_overrides(keys),
    )
    seen = [counted(count, noun) for count, noun in ((done.images, "image"), (done.frames, "video frame")) if count]
    console.print(
        f"Found {counted(done.objects, 'object')} with scores over {done.score_threshold:.3g} in {' and '.join(seen)}."
    )
    in_folder = "data set, and label_first.txt," if args.labels else "drawn copies" + " and crops" * args.crops
    places = {in_folder: done.out, "detections": done.json, "counts": args.counts}
    console.print(" ".join(f"The {what} are in {place}." for what, place in places.items() if place))
    for line in describe_passed_over(done.passed_over):
        console.print(line, style="yellow")
    if paged := [str(path) for path in done.first_page_only]:
        count = counted(len(paged), "file")
        console.print(f"Passed over all but the first page or frame of {count} ({first_few(paged)}).", style="yellow")
    if done.unreadable:
        console.print(f"{counted(len(done.unreadable), 'file')} could not be read whole: see above.", style="yellow")
    return 1 if done.unreadable else 0


def _is_key(word: str) -> bool:
    return bool(re.match(r"(device|[a-z]+\.[a-z_]+)=", word)) and not user_path(word).exists()


def _overrides(words: list[str]) -> dict[str, Any]:
    if not words:  # An exported model then needs no config, which is slow to import.
        return {}
    from detect.config import parse_overrides

    return parse_overrides(words)
