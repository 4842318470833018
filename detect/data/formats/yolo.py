"""YOLO text: one file an image, with rows of `class x_centre y_centre width height` in 0..1, or polygons."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detect.data.formats.labels import Labels
from detect.data.formats.yolo_description import NAME_FILES, Description
from detect.data.problems import Findings
from detect.data.tree import IMAGE_FOLDERS, Pair
from detect.utils.limits import MAX_CLASSES, MAX_LABEL_BYTES, read_text

_OTHER_TEXT = re.compile(r"(readme|licen[sc]e)(\..*)?|(train|val|valid|test)\.txt")
_MAX_FRACTION = 1.5  # A box may run past the edge, but a larger value is in pixels or per cent.
_KEYPOINT_MARGIN = 0.1  # of a box's side, by which a keypoint may lie outside it


class _Row(NamedTuple):
    label: float
    box: tuple[float, float, float, float]
    may_be_keypoints: bool = False  # whether a row that was read as a polygon could be a box and its keypoints
    length: int = 4  # the values after the class id


def read_yolo(pairs: Sequence[Pair], description: Description, findings: Findings) -> Labels:
    """Read the label file of each of `pairs`, which all have an image. An image without a label file is background."""
    rows: list[_Row] = []
    counts = np.zeros(len(pairs), np.int64)
    for index, pair in enumerate(pairs):
        if pair.label:
            with findings.reading(pair.label):
                found = _parse(pair.label, description)
                rows += found
                counts[index] = len(found)
    if description.long_rows is None and _may_be_keypoints(rows):
        findings.fault(
            f"{pairs[int(counts.argmax())].label}: these rows may be polygons, or boxes followed by keypoints. "
            f"Say which in data.yaml, with `task: segment` or `kpt_shape: [{rows[0].length // 2 - 2}, 2]`."
        )
    labels = np.array([row.label for row in rows], np.int64)
    if (names := description.names) is None:
        used = set(labels.tolist())
        names = [str(number) if number in used else "" for number in range(max(used, default=-1) + 1)]
        findings.count("unnamed_classes", filter(None, names))
    return Labels(
        names=[pair.name for pair in pairs],
        paths=[pair.image or "" for pair in pairs],
        origins=[pair.label or pair.image or "" for pair in pairs],
        sizes=np.zeros((len(pairs), 2), np.int64),
        owners=np.repeat(np.arange(len(pairs)), counts),
        boxes=np.array([row.box for row in rows], np.float64).reshape(-1, 4),
        units="fractions",
        classes=names,
        labels=labels,
    )


def is_label(path: str) -> bool:
    """Whether a .txt file's name leaves it free to be an image's labels."""
    name = path.rpartition(os.sep)[2].lower()
    return name not in NAME_FILES and not _OTHER_TEXT.fullmatch(name)


def usable_pairs(pairs: Sequence[Pair], findings: Findings) -> list[Pair]:
    """The pairs with an image. One in a folder that has no labels at all and is not under images/ is no background."""
    findings.count("label_without_image", (p.label for p in pairs if p.label and not p.image and is_label(p.label)))
    labelled = {pair.image.rpartition(os.sep)[0] for pair in pairs if pair.image and pair.label}
    kept, strays = [], []
    for pair in pairs:
        if pair.image:
            folder = pair.image.rpartition(os.sep)[0]
            if folder in labelled or not labelled or IMAGE_FOLDERS & set(findings.relative(folder).lower().split("/")):
                kept.append(pair)
            else:
                strays.append(pair.image)
    findings.count("unlabelled_image", strays)
    return kept


def _parse(path: str, description: Description) -> list[_Row]:
    rows = []
    for number, line in enumerate(read_text(path, MAX_LABEL_BYTES).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                rows.append(_row(words, description))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return rows


def _row(words: list[str], description: Description) -> _Row:
    try:
        label, *values = map(float, words)
    except ValueError:
        raise ValueError(
            f"{' '.join(words)[:60]!r} is not a class id and coordinates, with decimal points and spaces between."
        ) from None
    if description.long_rows == "keypoints" or (description.long_rows is None and _has_flagged_keypoints(values)):
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        cause = " The last may be a confidence: these look like predictions." if len(values) == 5 else ""
        cause = " If the rest are keypoints, give kpt_shape in data.yaml." if len(values) > 5 else cause
        raise ValueError(f"{len(words)} values, where a box has 5 and a polygon 7, 9, 11 or so on.{cause}")
    if not label.is_integer() or not 0 <= label < MAX_CLASSES:
        raise ValueError(f"the class id {words[0]} is not a whole number from 0 to {MAX_CLASSES - 1:,}.")
    names = description.names
    if names is not None and (label >= len(names) or not names[int(label)]):
        raise ValueError(
            f"class id {label:.0f} has no name; the names end at id {len(names) - 1}. "
            "The ids may count from 1 instead of 0, or the list of names may be out of date."
        )
    if (largest := max(map(abs, values))) > _MAX_FRACTION:
        raise ValueError(f"{largest:g} is not in 0..1. These look like pixels: divide by the image's width and height.")
    if len(values) == 4:
        x, y, width, height = values
        return _Row(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    xs, ys = values[::2], values[1::2]
    may_be_keypoints = _box_holds(values[:4], xs[2:], ys[2:]) and not _is_rotated_box(xs, ys)
    return _Row(label, (min(xs), min(ys), max(xs), max(ys)), may_be_keypoints, len(values))


def _has_flagged_keypoints(values: list[float]) -> bool:
    """Whether a box is followed by (x, y, visibility) triples, which no polygon resembles."""
    if len(values) < 7 or len(values) % 3 != 1 or not set(flags := values[6::3]) <= {0, 1, 2}:
        return False
    return 2 in flags or _box_holds(values[:4], values[4::3], values[5::3])


def _box_holds(box: list[float], xs: list[float], ys: list[float]) -> bool:
    """Whether a (centre, size) `box` lies in the image and holds the points. Unlabelled keypoints are at (0, 0)."""
    x, y, width, height = box
    in_image = abs(x - 0.5) + width / 2 <= 0.51 and abs(y - 0.5) + height / 2 <= 0.51
    reach = 0.5 + _KEYPOINT_MARGIN
    points = (point for point in zip(xs, ys, strict=True) if point != (0, 0))
    return in_image and all(abs(px - x) <= reach * width and abs(py - y) <= reach * height for px, py in points)


def _is_rotated_box(xs: list[float], ys: list[float]) -> bool:
    """Whether there are four corners whose diagonals halve each other."""
    return len(xs) == 4 and all(abs(each[0] + each[2] - each[1] - each[3]) < 0.005 for each in (xs, ys))


def _may_be_keypoints(rows: list[_Row]) -> bool:
    """Rows with keypoints all have one length, and nearly all of them fit in the box that they begin with."""
    if len({row.length for row in rows}) != 1:
        return False
    return sum(row.may_be_keypoints for row in rows) >= 0.8 * len(rows)
