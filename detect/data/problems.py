"""What was wrong with a data set: flaws that are counted, and faults that stop the run."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.errors import DetectError

KINDS = {
    "unlabelled_image": "Images not labelled yet, left out",
    "label_without_image": "Label files with no image, left out",
    "annotation_without_image": "Annotations of images that their file does not list, left out",
    "annotation_without_box": "Annotations with no box, left out",
    "outside_splits": "Labels in none of the splits, left out",
    "missing_split": "Splits that are listed but absent",
    "unreadable_test": "Faults in the test split, which is left out",
    "size_mismatch": "Declared sizes that differ from the image's, which is used",
    "turned_labels": "EXIF-rotated photos labelled as stored; the boxes turn with the image",
    "uncertain_rotation": "EXIF-rotated photos whose labels may not be upright; taken as upright",
    "swapped_corners": "Boxes with swapped corners, put in order",
    "past_edge": "Boxes past the image's edge, clipped for training",
    "tiny_box": "Boxes under 2 pixels a side, not trained on",
    "outside_box": "Boxes wholly outside the image, not trained on",
    "unnamed_classes": "YOLO labels with no data.yaml or classes.txt; classes are named by number",
    "class_spelling": "Class names merged into their commonest spelling",
    "class_not_in_train": "Classes in val that train lacks",
    "class_not_in_val": "Classes in train that val lacks; their AP is null",
    "shared_image": "Images in both train and val, which flatter the score",
    "test_image_in_train": "Test images also in train, not trained on",
}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_FILES_IN_A_LINE = 3
_FAULTS_IN_A_MESSAGE = 100


def printable(text: str) -> str:
    """Users' text with control characters and undecodable bytes spelled out, so a terminal only shows it."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@dataclass(frozen=True)
class Problem:
    """One kind of flaw: how often it occurs, and in which files (or classes)."""

    kind: str
    count: int
    files: tuple[str, ...]

    @property
    def message(self) -> str:
        return KINDS[self.kind]

    def line(self) -> str:
        more = ", ..." if len(self.files) > _FILES_IN_A_LINE else ""
        return printable(f"{self.message}: {self.count:,} ({', '.join(self.files[:_FILES_IN_A_LINE])}{more})")

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "message": self.message, "count": self.count, "files": list(self.files)}


class UnreadableData(DetectError):
    """Files that cannot be used. `faults` holds a line for each, however many the message shows."""

    def __init__(self, root: Path, faults: list[str], shown: int = _FAULTS_IN_A_MESSAGE) -> None:
        super().__init__(root, faults, shown)
        self.root, self.faults, self.shown = root, faults, shown

    def __str__(self) -> str:
        lines = [f"{len(self.faults):,} {'fault' if len(self.faults) == 1 else 'faults'} in {self.root}:"]
        lines += [f"  {fault}" for fault in self.faults[: self.shown]]
        if len(self.faults) > self.shown:
            lines.append(f"  ... and {len(self.faults) - self.shown:,} more. `detect check` lists them all.")
        return "\n".join(lines)


class Findings:
    """Collects flaws and faults while a data set is read, so that all are reported at once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.faults: list[str] = []
        self._prefix = str(root).rstrip(os.sep) + os.sep
        self._flaws: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}

    def relative(self, path: str) -> str:
        return path[len(self._prefix) :].replace(os.sep, "/") if path.startswith(self._prefix) else path

    def count(self, kind: str, files: Iterable[str]) -> None:
        """Count one flaw for each item. A file that two splits share is counted once."""
        for file, times in Counter(files).items():
            self._flaws[kind][self.relative(file)] = times

    def fault(self, line: str) -> None:
        self.faults.append(printable(self.relative(line)))

    @contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Turn a reader's ValueError or OSError into a fault of that file, and go on."""
        try:
            yield
        except UnicodeDecodeError:
            self.fault(f"{path}: not UTF-8 text. Save it as UTF-8.")
        except OSError as error:
            self.fault(f"{path}: {error.strerror}.")
        except ValueError as error:
            self.fault(f"{path}: {error}")

    def stop_on_faults(self) -> None:
        if self.faults:
            raise UnreadableData(self.root, list(dict.fromkeys(self.faults)))

    def problems(self) -> list[Problem]:
        return [Problem(kind, files.total(), tuple(sorted(files))) for kind, files in self._flaws.items() if files]
