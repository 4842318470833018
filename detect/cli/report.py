"""`detect report`."""

import argparse
from pathlib import Path

from detect.errors import DetectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN_FOLDER", help="one run, or several to compare")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the page (default: one run's report.html, or else comparison.html)"
    )


def run(args: argparse.Namespace) -> None:
    from detect.report.page import write_report
    from detect.utils.overwriting import REPORT
    from detect.utils.terminal import console

    folders = [folder.expanduser() for folder in args.folders]
    out = args.out.expanduser() if args.out else folders[0] / REPORT if len(folders) == 1 else Path("comparison.html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise DetectError(f"--out must name an .html file, not {out}.")
    write_report(folders, out)
    console.print(f"Wrote {out}")
