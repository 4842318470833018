"""The VOC devkit's detection files: a folder with a comp4_det_SPLIT_CLASS.txt for each class."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from detect.errors import DetectError
from detect.evaluation.lookup import (
    all_known,
    check_finite,
    places_of_ids,
)
from detect.evaluation.results import Detections
from detect.structures.table import AnnotationTable
from detect.utils.files import write_atomic
from detect.utils.folders import record_output
from detect.utils.limits import MAX_LIST_BYTES, read_text
from detect.utils.text import class_key

_OWN_PREFIX = "comp4_det_test_"


def class_files(folder: Path, truth: AnnotationTable) -> dict[Path, int]:
    """Each comp4 file of a class in `truth`. Class names may hold underscores, so the longest that fits wins."""
    labels = {class_key(name): label for label, name in enumerate(truth.classes)}
    files = sorted(folder.glob("comp[0-9]*_det_*.txt"))
    if not files:
        raise DetectError(f"{folder} holds no comp4_det_*_CLASS.txt files.")
    tails = {file: file.stem.partition("_det_")[2].split("_") for file in files}

    def label_at(file: Path, start: int) -> int | None:
        return labels.get(class_key(unquote("_".join(tails[file][start:]))))

    # The split's name takes as many words in one file as in the next. So hot_dog is not read as dog.
    starts = range(max(map(len, tails.values())))
    start = max(starts, key=lambda start: len({label_at(file, start) for file in files} - {None}))
    chosen: dict[int, Path] = {}
    for file in files:
        label = label_at(file, start)
        if label is not None and chosen.setdefault(label, file) != file:
            raise DetectError(f"{chosen[label]} and {file.name} are for the same class. Keep one set in the folder.")
    strangers = [file.name for file in files if file not in chosen.values() and file.stat().st_size]
    lacking = [truth.classes[label] for label in np.flatnonzero(truth.class_counts()) if label not in chosen]
    if strangers and lacking:
        raise DetectError(
            f"{folder} has no file for the class {lacking[0]!r}, and {strangers[0]} is for no class of the data.\n"
            "Rename the file if they are one class, or add an empty file for the class if they are not."
        )
    return {file: label for label, file in chosen.items()}


def read_comp4(file: Path, label: int, images: dict[str, int]) -> Detections:
    names, values = [], []
    for number, line in enumerate(read_text(file, MAX_LIST_BYTES).splitlines(), 1):
        if line.strip():
            try:
                name, score, x1, y1, x2, y2 = line.strip().rsplit(None, 5)  # A name may hold spaces.
                values.append((float(score), float(x1) - 1, float(y1) - 1, float(x2), float(y2)))
            except ValueError:
                raise ValueError(f"line {number} is not 'image score xmin ymin xmax ymax': {line[:80]!r}.") from None
            names.append(name)
    table = np.array(values).reshape(-1, 5)
    check_finite(table)
    return Detections(
        all_known(names, places_of_ids(names, images)), table[:, 1:], table[:, 0], np.full(len(table), label)
    )


def write_comp4(folder: Path, truth: AnnotationTable, found: Detections) -> None:
    names = truth.names.tolist()
    for label, class_name in enumerate(truth.classes):
        part = found.select(found.labels == label)
        values = np.column_stack([part.scores, part.boxes.astype(np.float64) + [1, 1, 0, 0]]).tolist()
        lines = (f"{names[image]} {' '.join(map(repr, row))}\n" for image, row in zip(part.images, values, strict=True))
        safe = re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda found: quote(found[0], safe=""), class_name)
        file = folder / f"{_OWN_PREFIX}{safe}.txt"
        write_atomic(file, "".join(lines))
        record_output(file, file.stat().st_size)
