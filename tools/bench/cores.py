"""Time training on one thread and on all cores, on an idle machine and beside a busy program.

    python tools/bench/cores.py data.root=BCCD [key=value ...]

Each run is a process of its own. The busy program starts halfway through it, and is a Python loop that never waits.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

EPOCHS = 3  # that are timed in each state, after one that fills the caches


def measure(words: list[str]) -> tuple[float, float]:
    """The median images/s of the idle epochs and of the busy ones. This runs in the new process."""
    import detect
    from detect.config import parse_overrides

    speeds = []
    with ExitStack() as cleanup:

        def on_epoch(row: dict[str, Any]) -> None:
            speeds.append(row["images_per_second"])
            if len(speeds) == 1 + EPOCHS:
                busy = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                cleanup.callback(busy.kill)

        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "run")
        keys = {"train.epochs": 1 + 2 * EPOCHS, "train.start_scale": 1, "eval.every": 999, "output": folder}
        detect.train(overrides=keys | parse_overrides(words), on_epoch=on_epoch)
    return statistics.median(speeds[1 : 1 + EPOCHS]), statistics.median(speeds[1 + EPOCHS :])


def main() -> None:
    from detect.utils.cores import usable_cores

    print("| Threads | Idle, images/s | Beside a busy program |\n| --- | ---: | ---: |")
    for threads in (1, usable_cores()):
        command = [sys.executable, __file__, "--measure", *sys.argv[1:]]
        output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, text=True)
        idle, busy = map(float, output.splitlines()[-1].split())
        print(f"| {threads} | {idle:.1f} | {busy:.1f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(*measure(sys.argv[2:]))
    elif sys.argv[1:] in ([], ["--help"]):
        print(__doc__)
    else:
        main()
