"""`detect check`: what a data set holds, and what is wrong with it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from detect.cli import add_config_arguments
from detect.cli.predict import user_path
from detect.utils.text import printable

if TYPE_CHECKING:
    from detect.api.check import CheckResult

_SIZE_ROWS = {
    "width": "width",
    "height": "height",
    "height_over_width": "height / width",
    "input_width": "width at the input",
    "input_height": "height at the input",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--json", type=user_path, metavar="FILE", help="also write the findings as JSON")
    parser.add_argument("--no-sheet", action="store_true", help="skip the contact sheet, and write no folder")


def run(args: argparse.Namespace) -> None:
    from detect.api.check import check, save_faults, with_contact_sheet
    from detect.config import load_config, parse_overrides
    from detect.data.problems import UnreadableData
    from detect.utils.files import write_json
    from detect.utils.overwriting import FINDINGS, PROBLEMS, guard_output
    from detect.utils.terminal import console

    overrides = parse_overrides(args.overrides)
    if args.json:
        guard_output(args.json, FINDINGS)
    try:
        result = check(args.cfg, overrides, contact_sheet=False)
    except UnreadableData as error:
        if not args.no_sheet and error.is_cut_short():
            error.whole_list = f"All are in {save_faults(load_config(args.cfg, overrides), error)}."
        raise
    _print(result)
    if not args.no_sheet:
        with _without_torch():
            result = with_contact_sheet(result)
        assert result.contact_sheet is not None
        if result.dataset.problems:
            console.print(f"Every problem, with all its files: {result.contact_sheet.with_name(PROBLEMS)}")
        console.print(f"Contact sheet: {result.contact_sheet}")
    if args.json:
        write_json(args.json, result.to_json())


@contextmanager
def _without_torch() -> Iterator[None]:
    """albumentations imports torch if it can, which takes seconds, for transforms that are not used here."""
    blocked = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if blocked:
            del sys.modules["torch"]


def _print(result: CheckResult) -> None:
    from rich import box
    from rich.table import Table

    from detect.api.check import PERCENTILES
    from detect.data.problems import SHOWN_OF_A_KIND
    from detect.utils.terminal import console

    say = console.print

    def show(head: list[str], rows: list[list[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for number, name in enumerate(head):
            table.add_column(name, justify="right" if number else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print()
        console.print(table, soft_wrap=False)

    dataset, splits = result.dataset, result.splits
    for line in [*result.notes, *dataset.overview()]:
        say(line)
    columns = [(split, what) for split in splits for what in ("images", "boxes")]
    rows = []
    for name in max((table.classes for table in dataset.splits.values()), key=len):
        counts = (splits[split]["per_class"].get(name, {}).get(what, 0) for split, what in columns)
        rows.append([printable(name), *(f"{count:,}" for count in counts)])
    show(["class", *(f"{split}\n{what}" for split, what in columns)], rows)
    rows = [
        [_SIZE_ROWS[name], *(f"{size:,.{0 if size >= 10 else 2}f}" for size in sizes.values())]
        for name, sizes in result.box_sizes.items()
    ]
    show(["training boxes, in pixels", *PERCENTILES], rows)

    if result.plan:
        say("".join(f"\nPlan: {reason}" for reason in result.plan))
    config = result.config
    width, height = config.data.size
    iou, fit = config.matcher.positive_iou, "" if config.anchors.fit else " Set anchors.fit=true to use them."
    if config.matcher.kind == "iou":
        say(f"\nAt {width}x{height} the anchors reach {result.reach:.1%} of the training objects (IoU {iou}).")
    if result.fitted_reach is not None:
        say(f"Anchors fitted to these boxes reach {result.fitted_reach:.1%}.{fit}")
    for problem in dataset.problems:
        say(f"\n{problem.message}: {problem.count:,}")
        for file in problem.files[:SHOWN_OF_A_KIND]:
            say(f"  {printable(file)}")
        if len(problem.files) > SHOWN_OF_A_KIND:
            say(f"  ... and {len(problem.files) - SHOWN_OF_A_KIND:,} more")
    say("" if dataset.problems else "No problems found.")
