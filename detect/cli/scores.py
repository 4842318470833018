"""Printing a score, for `train` and `eval`."""

from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from detect.utils.terminal import console
from detect.utils.text import counted, printable

_METRICS = {"voc07": "11-point, IoU 0.5", "voc12": "all-point, IoU 0.5", "coco": "IoU 0.5 to 0.95"}


def print_scores(results: dict[str, Any]) -> None:
    """Print `results`, shaped as results.json, in percent."""
    table = Table("class", Column("AP", justify="right"), box=box.SIMPLE)
    for name, value in results["per_class"].items():
        table.add_row(Text(printable(name)), _percent(value))
    console.print(table)
    if others := [f"{key} {_percent(value)}" for key, value in results.items() if key.startswith("ap")]:
        console.print("  ".join(others))
    metric = f"{results['metric']}: {_METRICS[results['metric']]}"
    images = f" on {counted(results['images'], 'image')}" if "images" in results else ""
    console.print(f"mAP {results['map']:.6f} = {results['map']:.2%} ({metric}){images}", style="bold")
    if shared := results.get("images_in_train_and_val"):
        console.print(f"{shared:,} of them are training images or look like one, so this score is too high.")
    for note in results.get("notes", ()):
        console.print(note)


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"
