"""Detections on disk: a folder of the VOC devkit's comp4 files, a COCO results file, or `detect predict`'s JSON."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from detect.errors import DetectError
from detect.evaluation.comp4 import class_files, read_comp4, write_comp4
from detect.evaluation.conventions import check_agreement
from detect.evaluation.json_results import read_predictions, read_results, write_results
from detect.evaluation.lookup import image_index
from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable
from detect.utils.limits import explain_reading, read_head
from detect.utils.overwriting import COCO_RESULTS, COMP4_FILE, guard_output


def read_detections(path: Path, truth: AnnotationTable) -> Detections:
    """Read a folder of comp4_det_*_CLASS.txt files, a COCO results file or predictions. No image is opened."""
    return read_with_notes(path, truth)[0]


def read_with_notes(path: Path, truth: AnnotationTable) -> tuple[Detections, list[str]]:
    """`read_detections`, and a line for each thing that a reader of the score should know about the file."""
    path = Path(path).expanduser()
    if not path.exists():
        raise DetectError(f"The detections {path} do not exist.")
    if path.is_dir():
        images, parts = image_index(truth), []
        for file, label in class_files(path, truth).items():
            with _reading(file):
                parts.append(read_comp4(file, label, images))
        found = Detections.concatenate(parts)
        with _reading(path):
            check_agreement(truth, found, classes_are_named=True)
        return found, []
    with _reading(path):
        if path.name.startswith("comp") and path.suffix == ".txt":
            raise ValueError("name the folder that holds the comp4 files, not one of them.")
        return (read_predictions if holds_predictions(path) else read_results)(path, truth)


def holds_predictions(path: Path) -> bool:
    """Whether a file is in the form of `detect predict`'s JSON."""
    return re.match(rb'\[\s*\{[^{]*"detections"\s*:', read_head(path)) is not None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise DetectError(f"{path}: {explain_reading(error)}") from None


def guard_detections(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Raise DetectError if writing detections to `path` would replace anything but our own earlier ones."""
    if path.suffix.lower() == ".json":
        guard_output(path, COCO_RESULTS, inputs)
    elif not path.is_dir() or any(Path(each).exists() and path.samefile(each) for each in inputs):
        guard_output(path, COMP4_FILE, inputs)
    else:
        for file in path.glob("comp[0-9]*_det_*.txt"):
            guard_output(file, COMP4_FILE)


def write_detections(path: Path, truth: AnnotationTable, found: Detections) -> None:
    """Write a COCO results file if `path` ends in .json, and otherwise a folder with a comp4 file for each class."""
    path = Path(path).expanduser()
    guard_detections(path)
    (write_results if path.suffix.lower() == ".json" else write_comp4)(path, truth, found)
