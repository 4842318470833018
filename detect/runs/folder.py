"""A run's folder: checking that it is free, and holding it against other runs."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from detect.config import Config
from detect.config.migration import CONFIG_VERSION, VERSION_KEY
from detect.errors import DetectError
from detect.utils.files import write_atomic
from detect.utils.overwriting import CONFIG, LAST, PROBLEMS, RUN_FILES, SPLIT, holds_check


def refuse_used(folder: Path) -> None:
    """A new run starts only in a folder where it can overwrite nothing."""
    if (folder / CONFIG).exists() and any((folder / name).exists() for name in (LAST, ".lock")):
        raise DetectError(
            f"{folder} already holds a run, and a new one never overwrites it.\n"
            f"Choose another output, or go on with that run: {resume_command(folder)}"
        )
    if taken := files_in_the_way(folder):
        raise DetectError(
            f"{folder} already holds {', '.join(taken)}, which a run would overwrite. Choose another output."
        )


def files_in_the_way(folder: Path) -> list[str]:
    """The names in `folder` that a run would write to, but for what `detect check` left there."""
    replaceable = (PROBLEMS, SPLIT) if holds_check(folder) else ()
    return sorted(name for name in RUN_FILES if name not in replaceable and os.path.lexists(folder / name))


def refuse_data_folder(folder: Path, root: Path, files: Iterable[str]) -> None:
    """Run folders below a data `root` are passed over, so a run among the data's `files` would hide them."""
    real, parents = folder.resolve(), {path.rpartition(os.sep)[0] for path in files}
    if root.resolve() in real.parents and any(Path(parent).resolve().is_relative_to(real) for parent in parents):
        raise DetectError(f"{folder} holds some of the data, so a run cannot be kept in it. Choose another output.")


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


def write_config(folder: Path, config: Config) -> None:
    """Write config.yaml, which repeats the run in another folder."""
    values = {VERSION_KEY: CONFIG_VERSION} | config.model_copy(update={"output": None}).model_dump(mode="json")
    write_atomic(folder / CONFIG, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def resume_command(folder: Path) -> str:
    words = ["detect", "train", "--resume", str(folder)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
