"""Walking through users' folders, past what operating systems and detect itself have left in them."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

# Lists the pictures and result files that detect wrote in a folder, so that they are never taken for data.
MANIFEST = ".detect-outputs"


def is_junk(name: str) -> bool:
    """Whether the last part of a name or a path is hidden, or was left behind by an operating system."""
    name = name.replace("\\", "/").rpartition("/")[2]
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")


def walk(folder: str | os.PathLike[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """`os.walk`, sorted and without junk or our own outputs. It follows links, except those that lead back up."""
    above: dict[str, tuple[str, ...]] = {}
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        chain = above.pop(parent, ())
        if any(Path(visited).is_relative_to(real) for visited in chain):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not is_junk(name))
        above.update((os.path.join(parent, name), (*chain, real)) for name in folders)  # noqa: PTH118
        outputs = recorded_outputs(Path(parent)) if MANIFEST in files else ()
        yield parent, folders, sorted(name for name in files if not is_junk(name) and name not in outputs)


def record_output(path: Path, size: int) -> None:
    """Note that the file `path`, of `size` bytes, is ours. Call it before the file appears, in case of a kill."""
    with (path.parent / MANIFEST).open("a", encoding="ascii") as manifest:
        manifest.write(f"\n{json.dumps([path.name, size])}")


def recorded_outputs(folder: Path) -> set[str]:
    """The names of our files in `folder`. One that has another size now has been replaced by a user's."""
    names = set()
    with suppress(OSError):
        for line in (folder / MANIFEST).read_bytes().splitlines():
            with suppress(OSError, ValueError, TypeError):  # a deleted file, or a line that a full disk cut short
                name, size = json.loads(line)
                if (folder / name).stat().st_size == size:
                    names.add(name)
    return names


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
