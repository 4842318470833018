"""A run's folder: choosing it, and holding it against other runs."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from detect.errors import DetectError

CONFIG, METRICS, LAST, BEST, RESULTS = "config.yaml", "metrics.jsonl", "last.pt", "best.pt", "results.json"
REPORT = "report.html"


def new_folder(name: str) -> Path:
    """Make runs/NAME, or the first of runs/NAME-2, runs/NAME-3 ... that is not taken."""
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder


def refuse_used(folder: Path) -> None:
    """A new run starts only in a folder where it can overwrite nothing."""
    if (folder / CONFIG).exists() and any((folder / name).exists() for name in (LAST, ".lock")):
        raise DetectError(
            f"{folder} already holds a run, and a new one never overwrites it.\n"
            f"Choose another output, or go on with that run: {resume_command(folder)}"
        )
    ours = {CONFIG, METRICS, LAST, BEST, RESULTS, REPORT, "analysis.json", "problems.json", "split"}
    if taken := sorted(name for name in ours if (folder / name).exists()):
        raise DetectError(
            f"{folder} already holds {', '.join(taken)}, which a run would overwrite. Choose another output."
        )


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system lets go of the lock when its process dies, however it dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=6)  # a killed run's workers may share its lock for the five seconds that they outlive it
    except Timeout:
        raise DetectError(f"Another run is writing to {folder}. Stop it first, or choose another output.") from None
    try:
        yield
    finally:
        lock.release()


def resume_command(folder: Path) -> str:
    words = ["detect", "train", "--resume", str(folder)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
