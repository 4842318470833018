"""Writing tables as a data set of its own: copies of the images, and their labels in one format."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from detect.data.formats import coco_writer, voc_writer, yolo, yolo_writer
from detect.errors import DetectError
from detect.structures.table import AnnotationTable, Texts
from detect.utils.paths import stem_of
from detect.utils.terminal import track
from detect.utils.text import printable

WRITERS = {"yolo": yolo_writer, "voc": voc_writer, "coco": coco_writer}
_LONGEST_STEM = 200  # bytes, which leaves room in a file's name for a number and a suffix


def refuse_filled(folder: Path, sources: Iterable[Path]) -> None:
    """A data set is written only where it mixes with nothing and replaces nothing."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DetectError(f"{folder} is there already, and a data set needs a new or empty folder. Name another.")
    for source in (source for source in sources if folder.resolve().is_relative_to(source.resolve())):
        raise DetectError(f"{folder} is inside {source}, which would then hold its images twice. Name another folder.")


def write_dataset(
    folder: Path, splits: dict[str | None, AnnotationTable], format: str
) -> tuple[dict[str | None, AnnotationTable], list[str]]:
    """Write `splits`, which share their classes, into `folder`. Images that are in no split go under None.

    Returns the tables with their copies' paths below `folder`, and a line on each thing that `format` cannot hold.
    """
    writer, stems = WRITERS[format], _Stems()
    copied = {}
    for split, table in splits.items():
        images = Path(writer.image_folder(split))
        (folder / images).mkdir(parents=True, exist_ok=True)
        names, paths = [], []
        for index in track(range(len(table)), f"copying {split or 'images'}", len(table)):
            names.append(stems.free(stem_of(table.paths[index])))
            paths.append((images / f"{names[-1]}{table.path(index).suffix}").as_posix())
            shutil.copyfile(table.path(index), folder / paths[-1])
        copied[split] = replace(table, names=Texts.of(names), paths=Texts.of(paths))
    lost = writer.write(folder, copied)
    notes = [f"{format.upper()} cannot hold {what}: {count:,}" for what, count in lost.items() if count]
    return copied, notes + ([f"Images renamed, so that their names differ: {stems.changed:,}"] if stems.changed else [])


class _Stems:
    """Hands out names that differ on every file system, and that no format takes for anything but an image's."""

    def __init__(self) -> None:
        self.changed = 0
        self._taken: set[str] = set()
        self._tried: Counter[str] = Counter()

    def free(self, wanted: str) -> str:
        plain = re.sub(r"^[\s.#]+|[\s\\/]+$|[\\/\u2028\u2029]", "_", printable(wanted))
        plain = plain.encode()[:_LONGEST_STEM].decode(errors="ignore") or "image"
        stem = plain = plain if stem_of(plain) == plain else plain.replace(".", "_")  # as in a.png.jpg
        while stem.casefold() in self._taken or not yolo.is_label(f"{stem}.txt"):
            self._tried[plain] += 1
            stem = f"{plain.replace('.', '_')}-{self._tried[plain] + 1}"
        self._taken.add(stem.casefold())
        self.changed += stem != wanted
        return stem
