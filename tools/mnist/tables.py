"""The comparison's tables."""

import statistics

from rich import box
from rich.table import Table

from tools.mnist.training import LOSSES, Run

# Epoch 50 in github.com/tuantle/regression-losses-pytorch, in the order of LOSSES.
PUBLISHED = {
    "learning": [0.022330, 0.002394, 0.001261, 0.002436, 0.001217],
    "testing": [0.117061, 0.115145, 0.047380, 0.078623, 0.050839],
}
ROWS = {"learning": "learning", "testing": "testing", "test_mse": "test MSE", "test_mae": "test MAE"}


def _table(title: str) -> Table:
    table = Table("", title=title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in LOSSES:
        table.add_column(name, justify="right")
    return table


def beside_published(runs: list[Run]) -> Table:
    """One seed's runs, in the order of LOSSES."""
    table = _table(f"Seed {runs[0].seed}, epoch {len(runs[0].learning)} (the published figures are epoch 50's)")
    for key, label in ROWS.items():
        ours = [getattr(run, key)[-1] for run in runs]
        table.add_row(label, *(f"{value:.6f}" for value in ours))
        if key in PUBLISHED:
            table.add_row("  published", *(f"{value:.6f}" for value in PUBLISHED[key]))
            table.add_row("  difference", *(f"{a / b - 1:+.0%}" for a, b in zip(ours, PUBLISHED[key], strict=True)))
    table.add_row("elapsed, s", *(f"{run.seconds:.0f}" for run in runs))
    table.caption = "Only test MSE and test MAE compare across columns."
    return table


def spread(runs: list[Run]) -> Table:
    """Mean, standard deviation and range over two or more seeds."""
    table = _table(f"Over {len(runs) // len(LOSSES)} seeds")
    for key, label in ROWS.items():
        columns = [[getattr(run, key)[-1] for run in runs if run.loss == name] for name in LOSSES]
        table.add_row(f"{label}, mean", *(f"{statistics.mean(column):.6f}" for column in columns))
        table.add_row("  std", *(f"{statistics.stdev(column):.6f}" for column in columns))
        table.add_row("  lowest", *(f"{min(column):.6f}" for column in columns))
        table.add_row("  highest", *(f"{max(column):.6f}" for column in columns))
    return table
