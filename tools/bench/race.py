"""Race detect against other packages on VOC 2007 train -> val: the same cores and wall clock, one at a time.

    python -m venv runs/peers && runs/peers/bin/pip install . effdet ultralytics
    runs/peers/bin/python tools/bench/race.py VOCDEVKIT --out runs/race

Each peer runs its shortest budget at several learning rates, and its best score stands. The best peers go on to the
longer budgets at that rate. The clock starts before a baseline's process does, and stops before scoring. Run it again
with the same --out to go on.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

PROJECT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(PROJECT))

from tools.bench.baselines.standings import Standing, plot, rate_table, table  # noqa: E402
from tools.bench.baselines.ultralytics_peer import write_data  # noqa: E402


class Baseline(NamedTuple):
    title: str
    start: str  # its ImageNet weights
    trainer: str  # module:function in baselines/
    first_rate: float | None = None  # where its search starts; None if its recipe sets the rate


RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)
BASELINES = {
    "detect": Baseline("detect, voc_fast.yaml", "convnext_atto.d2_in1k", "ours:voc_fast"),
    "yolo": Baseline("Ultralytics YOLO26n", "convnext_atto.d2_in1k", "ultralytics_peer:yolo", 1e-3),
    "retinanet": Baseline("torchvision RetinaNet", "resnet18.a1_in1k", "torchvision_peers:retinanet", 1e-3),
    "ssdlite": Baseline("torchvision SSDlite", "mobilenetv3_large_100.ra_in1k", "torchvision_peers:ssdlite", 3e-3),
    "effdet": Baseline("effdet EfficientDet-Lite0", "efficientnet_lite0.ra_in1k", "effdet_peer:efficientdet", 3e-3),
}


def trial(args: argparse.Namespace, name: str, minutes: float, lr: float | None) -> dict[str, Any]:
    """One training's result. A finished one is read back."""
    folder = args.out.resolve() / f"{name}_{minutes:g}min{f'_lr{lr:g}' if lr else ''}"
    if not (folder / "trial.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        print(f"Running {folder.name}", flush=True)
        job: dict[str, Any] = {
            "baseline": BASELINES[name].trainer,
            "root": str(args.root.resolve()),
            "folder": str(folder),
        }
        job |= {"device": args.device, "minutes": minutes, "lr": lr, "started": time.time()}
        with (folder / "log.txt").open("wb") as log:
            command = [sys.executable, "-m", "tools.bench.baselines.run", json.dumps(job)]
            if subprocess.run(command, cwd=PROJECT, stdout=log, stderr=log).returncode:
                raise SystemExit(f"{folder.name} failed: see {log.name}")
    return json.loads((folder / "trial.json").read_bytes())


def search(score_at: Callable[[float], float], first_rate: float) -> dict[float, float]:
    """The score at each rate tried. The search widens until the best rate has a worse one on either side."""
    scores: dict[float, float] = {}
    best = first_rate
    while True:
        place = RATES.index(best)
        if place in (0, len(RATES) - 1):
            raise SystemExit(f"The best rate, {best:g}, is at the end of those that can be tried: {scores}")
        untried = [rate for rate in RATES[place - 1 : place + 2] if rate not in scores]
        if not untried:
            return dict(sorted(scores.items()))
        scores |= {rate: score_at(rate) for rate in untried}
        best = max(scores, key=scores.__getitem__)


def first_round(args: argparse.Namespace, name: str) -> Standing:
    """All of detect's runs, or a peer's best at the shortest budget."""
    title, start, _, first_rate = BASELINES[name]
    if first_rate is None:
        return Standing(title, start, [trial(args, name, minutes, None) for minutes in args.own_minutes], {})
    if name == "yolo" and not (args.out / "yolo_data/data.yaml").exists():
        write_data(args.root, args.out / "yolo_data")
    # Whole runs, judged by their score: the training loss of a short one favours rates that are far too high.
    scores = search(lambda lr: trial(args, name, min(args.minutes), lr)["map"], first_rate)
    best = max(scores, key=scores.__getitem__)
    return Standing(title, start, [trial(args, name, min(args.minutes), best)], scores)


def race(args: argparse.Namespace) -> list[Standing]:
    standings = {name: first_round(args, name) for name in args.only}
    peers = [name for name, standing in standings.items() if standing.search]
    peers.sort(key=lambda name: standings[name].trials[0]["map"], reverse=True)
    for name in peers[: args.finalists]:
        trials = standings[name].trials
        trials += [trial(args, name, minutes, trials[0]["lr"]) for minutes in sorted(args.minutes)[1:]]
    return list(standings.values())


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/race"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--minutes", type=float, nargs="+", default=[5, 20], help="the peers' budgets, a run each")
    parser.add_argument("--own-minutes", type=float, nargs="+", default=[2, 5], help="detect's, likewise")
    parser.add_argument("--finalists", type=int, default=2, help="how many peers go on from the shortest budget")
    parser.add_argument("--only", nargs="+", choices=BASELINES, default=list(BASELINES))
    args = parser.parse_args(words)
    standings = race(args)
    tables = f"{table(standings)}\n{rate_table(standings)}"
    (args.out / "table.md").write_text(tables)
    plot(standings, args.out / "race.png")
    print(f"\n{tables}\nThe tables and the plot are in {args.out}.")


if __name__ == "__main__":
    main()
