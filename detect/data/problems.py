"""What was wrong with a data set: flaws that are counted, and faults that stop the run."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.errors import DetectError
from detect.utils.limits import explain_reading
from detect.utils.overwriting import PROBLEMS
from detect.utils.text import counted, first_few, printable

KINDS = {
    "unlabelled_image": "Images not labelled yet, left out",
    "unfinished_labelling": (
        "Images with no label file where most have none, left out; data.missing_labels=background keeps them"
    ),
    "missing_label": "Images with no label file, taken as background; data.missing_labels=skip leaves them out",
    "unreadable_image": "Images that are absent or cannot be decoded, left out",
    "unsupported_image": "Pictures in a format that is not read, left out; save them as JPEG or PNG",
    "unused_image": "Images that no split or label file names, left out",
    "unused_label": "Label files of another format or for no image in use, left out",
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
    "rotated_box": "Rotated boxes, taken as their upright extent",
    "repeated_box": "Boxes that repeat another exactly, trained on once",
    "past_edge": "Boxes past the image's edge, clipped for training",
    "tiny_box": "Boxes under 2 pixels a side, not trained on",
    "outside_box": "Boxes wholly outside the image, not trained on",
    "extra_bands": "Images with more bands than grey or RGB; the others are not read",
    "extra_pages": "Images with several pages or frames; only the first is read",
    "outside_pixel_range": "Deep images that data.pixel_range makes all black or all white",
    "unnamed_classes": "YOLO labels with no data.yaml or classes.txt; classes are named by number",
    "class_spelling": "Class names merged into their commonest spelling",
    "class_not_in_train": "Classes in val that train lacks",
    "class_not_in_val": "Classes in train that val lacks; their AP is null",
    "shared_image": "Images in both train and val, which flatter the score",
    "look_alike": "Validation images with a look-alike in train, such as the next frame, which flatter the score",
    "test_image_in_train": "Test images also in train, not trained on",
}
SHOWN_OF_A_KIND = 10

# What differs between two faults of one kind: the file's name, quoted text and numbers.
_PARTICULARS = re.compile(r"""^.*?: |'[^']*'|"[^"]*"|\S*[\d/]\S*""")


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
        return printable(f"{self.message}: {self.count:,} ({first_few(self.files)})")

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "message": self.message, "count": self.count, "files": list(self.files)}


class UnreadableData(DetectError):
    """Files that cannot be used. `faults` holds a line for each, and the message shows a few of each kind."""

    def __init__(self, root: Path, faults: list[str], remedy: str = "") -> None:
        super().__init__(root, faults, remedy)
        self.root, self.faults, self.remedy = root, faults, remedy
        self.whole_list = f"`detect check` lists them all in {PROBLEMS}."

    def is_cut_short(self) -> bool:
        """Whether the message leaves some faults out."""
        return len(self.faults) > 2 * SHOWN_OF_A_KIND

    def __str__(self) -> str:
        kinds = defaultdict(list)
        for fault in self.faults:
            kinds[_PARTICULARS.sub("", fault)].append(fault)
        shown = self.faults
        if self.is_cut_short():
            each = max(1, SHOWN_OF_A_KIND // len(kinds))
            shown = [fault for faults in kinds.values() for fault in faults[:each]][: 2 * SHOWN_OF_A_KIND]
        lines = [f"{counted(len(self.faults), 'fault')} in {self.root}:", *(f"  {fault}" for fault in shown)]
        if len(shown) < len(self.faults):
            lines.append(f"  ... and {len(self.faults) - len(shown):,} more. {self.whole_list}")
        return "\n".join([*lines, self.remedy] if self.remedy else lines)

    def to_json(self) -> dict[str, Any]:
        return {"kind": "fault", "message": "Faults that stop a run", "count": len(self.faults), "files": self.faults}


class Findings:
    """Collects flaws and faults while a data set is read, so that all are reported at once."""

    def __init__(self, root: Path, skip_unreadable: bool = False) -> None:
        self.root, self.skip_unreadable = root, skip_unreadable
        self._remedy = ""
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

    def unreadable(self, file: str, line: str) -> None:
        """An image that is absent or cannot be decoded is a fault, or is counted if the user has allowed that."""
        if self.skip_unreadable:
            self.count("unreadable_image", [file])
        else:
            self.fault(line)
            self._remedy = "To go on without the images that are absent or unreadable, add data.skip_unreadable=true."

    def counted_files(self) -> set[str]:
        """Every file that some flaw names, relative to the root."""
        return set().union(*self._flaws.values())

    @contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Turn a reader's ValueError or OSError into a fault of that file, and go on."""
        try:
            yield
        except (OSError, ValueError) as error:
            self.fault(f"{path}: {explain_reading(error)}")

    def take_faults(self) -> list[str]:
        """The faults so far, which then stop nothing."""
        faults, self.faults, self._remedy = self.faults, [], ""
        return faults

    def stop_on_faults(self) -> None:
        if self.faults:
            raise UnreadableData(self.root, list(dict.fromkeys(self.faults)), self._remedy)

    def problems(self) -> list[Problem]:
        return [Problem(kind, files.total(), tuple(sorted(files))) for kind, files in self._flaws.items() if files]
