"""The race's tables and plot."""

from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure


class Standing(NamedTuple):
    title: str
    start: str  # its ImageNet weights
    trials: list[dict[str, Any]]  # the trial.json of each budget
    search: dict[float, float]  # the shortest budget's mAP at each rate that was tried


def table(standings: list[Standing]) -> str:
    lines = [
        "| Entrant | ImageNet weights | Size | Rate | Minutes | Images seen | mAP | AP75 |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for title, start, trials, _ in standings:
        for trial in trials:
            lines.append(
                f"| {title} | {start} | {trial['weights'] / 1e6:.1f}M | {trial['lr']:g} | {trial['minutes']:.1f} "
                f"| {trial['images']:,} | {100 * trial['map']:.1f} | {100 * trial['ap75']:.1f} |"
            )
    return "\n".join(lines) + "\n"


def rate_table(standings: list[Standing]) -> str:
    rates = sorted({rate for standing in standings for rate in standing.search})
    rows = [["mAP at each rate", *(f"{rate:g}" for rate in rates)], ["---", *["---:"] * len(rates)]]
    for title, _, _, search in standings:
        if search:
            rows.append([title, *(f"{100 * search[rate]:.1f}" if rate in search else "" for rate in rates)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(standings: list[Standing], path: Path) -> None:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    for title, _, trials, _ in standings:
        points = [(trial["minutes"], 100 * trial["map"]) for trial in trials]
        (line,) = axes.plot(*zip(*points, strict=True), "o-", label=title)
        for place in points:
            axes.annotate(f"{place[1]:.1f}", place, (7, -10), textcoords="offset points", color=line.get_color())
    axes.set(xlabel="Minutes, start-up included", ylabel="mAP, VOC 2007 val")
    axes.set(xlim=(0, 1.05 * axes.get_xlim()[1]), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
