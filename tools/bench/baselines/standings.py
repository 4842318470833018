"""The race's table and plot."""

from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure


class Standing(NamedTuple):
    title: str
    start: str  # its ImageNet weights
    trials: list[dict[str, Any]]  # each trial.json. A trial's last point is its end, and any before it are snapshots.


def table(standings: list[Standing]) -> str:
    lines = [
        "| Entrant | ImageNet weights | Size | Rate | Minutes | Images seen | mAP | AP75 |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for title, start, trials in standings:
        for trial in trials:
            end = trial["points"][-1]
            lines.append(
                f"| {title} | {start} | {trial['weights'] / 1e6:.1f}M | {trial['lr']:g} | {end['minutes']:.1f} "
                f"| {trial['images']:,} | {100 * end['map']:.1f} | {100 * end['ap75']:.1f} |"
            )
    return "\n".join(lines) + "\n"


def plot(standings: list[Standing], path: Path) -> None:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    for title, _, trials in standings:
        points = [(point["minutes"], 100 * point["map"]) for trial in trials for point in trial["points"]]
        (line,) = axes.plot(*zip(*points, strict=True), "o-", markerfacecolor="white", label=title)
        for end in (trial["points"][-1] for trial in trials):
            place = end["minutes"], 100 * end["map"]
            axes.plot(*place, "o", color=line.get_color())
            axes.annotate(f"{place[1]:.1f}", place, (7, -10), textcoords="offset points", color=line.get_color())
    axes.set(xlabel="Minutes, start-up included (hollow: part-way through a run)", ylabel="mAP, VOC 2007 val")
    axes.set(xlim=(0, 1.05 * axes.get_xlim()[1]), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
