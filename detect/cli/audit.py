"""`detect audit`."""

import argparse
from collections import Counter

from detect.cli.predict import add_runtime_argument, user_path
from detect.utils.text import counted

_LIKELY = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", required=True, metavar="FILE", help="a best.pt or an .onnx file")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as data.root=FOLDER (default: what it was trained on)"
    )
    parser.add_argument("--out", type=user_path, metavar="FOLDER", help="for the page and table (default: runs/audit)")
    parser.add_argument("--json", type=user_path, metavar="FILE", help="for the suspects; alone, there is no page")
    parser.add_argument("--no-folds", action="store_true", help="train no models to judge the training images")
    add_runtime_argument(parser)


def run(args: argparse.Namespace) -> None:
    from detect.api.audit import PAGE, TABLE, audit
    from detect.config import parse_overrides
    from detect.utils.terminal import console

    overrides, folds = parse_overrides(args.overrides), not args.no_folds
    done = audit(args.checkpoint, overrides, out=args.out, json=args.json, folds=folds, runtime=args.runtime)
    for note in done.notes:
        console.print(note, style="yellow")
    likely = Counter(each["kind"] for each in done.suspects if each["score"] >= _LIKELY)
    kinds = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in likely.most_common())
    console.print(
        f"{counted(len(done.suspects), 'suspect')} among {counted(done.labels, 'label')} in "
        f"{counted(done.images, 'image')}. With scores over {_LIKELY}: {kinds or 'none'}."
    )
    if done.out:
        console.print(f"Look through {done.out / PAGE}. All of them are in {done.out / TABLE}.")
    if args.json:
        console.print(f"The list is in {args.json}.")
