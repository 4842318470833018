"""YOLO text: one file an image, with rows of `class x_centre y_centre width height` in 0..1, or polygons."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from detect.data.formats.labels import Labels
from detect.data.limits import MAX_CLASSES, MAX_LABEL_BYTES, read_text
from detect.data.problems import Findings
from detect.data.tree import IMAGE_FOLDERS, Pair, Tree, counterparts
from detect.images import is_junk

_NAME_FILES = ("classes.txt", "_darknet.labels", "classes.names", "obj.names", "labels.txt")
_OTHER_TEXT = (*_NAME_FILES, "readme", "license", "train.txt", "val.txt", "valid.txt", "test.txt")
_MAX_FRACTION = 1.5  # A box may run past the edge, but a larger value is in pixels or per cent.


class Description(NamedTuple):
    """What a data.yaml or classes.txt says about the rows."""

    names: list[str] | None
    keypoints: bool = False  # A box's row goes on with keypoints, and is no polygon.


def read_yolo(pairs: Sequence[Pair], description: Description, findings: Findings) -> Labels:
    """Read the label file of each pair. An image without one is background."""
    findings.count("label_without_image", (p.label for p in pairs if p.label and not p.image and is_label(p.label)))
    pairs = _without_strays(pairs, findings)
    rows: list[tuple[float, ...]] = []
    counts = np.zeros(len(pairs), np.int64)
    for index, pair in enumerate(pairs):
        if pair.label:
            with findings.reading(pair.label):
                found = _parse(pair.label, description)
                rows += found
                counts[index] = len(found)
    values = np.array(rows, np.float64).reshape(-1, 5)
    labels = values[:, 0].astype(np.int64)
    if (names := description.names) is None:
        numbers, labels = np.unique(labels, return_inverse=True)
        names = [str(number) for number in numbers]
        findings.count("unnamed_classes", names)
    return Labels(
        names=[pair.name for pair in pairs],
        paths=[pair.image or "" for pair in pairs],
        origins=[pair.label or pair.image or "" for pair in pairs],
        sizes=np.zeros((len(pairs), 2), np.int64),
        owners=np.repeat(np.arange(len(pairs)), counts),
        boxes=values[:, 1:],
        units="fractions",
        classes=names,
        labels=labels,
    )


def is_label(path: str) -> bool:
    """Whether a .txt file's name leaves it free to be an image's labels."""
    return not path.rpartition(os.sep)[2].lower().startswith(_OTHER_TEXT)


def descriptions(folder: Path, findings: Findings) -> dict[Path, dict[str, Any]]:
    """The YAML files in `folder` that describe a YOLO data set, whatever they are called."""
    found = {}
    for path in sorted(folder.glob("*.[yY]*[mM][lL]")):
        if is_junk(path.name) or not path.is_file():
            continue
        with findings.reading(str(path)):
            text = read_text(path, MAX_LABEL_BYTES)
            if "names" not in text:
                continue
            try:
                # BaseLoader runs no tag and keeps every value as text, so a class called `no` or `007` stays so.
                content = yaml.load(text, yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError) as error:
                raise ValueError(f"malformed YAML ({' '.join(str(error).split())}).") from None
            if isinstance(content, dict) and "names" in content:
                found[path] = content
    return found


def find_description(place: Path, tree: Tree, findings: Findings) -> Description:
    """The names for the labels in `place`: from the nearest data.yaml, or else the nearest classes.txt."""
    above = [place, *(folder for folder in place.parents if folder.is_relative_to(findings.root))]
    if not place.is_relative_to(findings.root):
        above += [*place.parents[:2], findings.root]
    below = [Path(key) for top in (place, *(each for each, _ in counterparts(place))) for key in tree.below(top)]
    for folders in (*([folder] for folder in above), below):
        described = {path: each for folder in folders for path, each in descriptions(folder, findings).items()}
        if described:
            names = _agreed({path: each["names"] for path, each in described.items()}, findings)
            return Description(names, any("kpt_shape" in each for each in described.values()))
    for folders in (below, *([folder] for folder in above[1:])):
        listed: dict[Path, Any] = {}
        for folder in folders:
            files = [*(folder / name for name in _NAME_FILES), *sorted(folder.glob("[!.]*.names"))]
            if path := next((file for file in files if file.is_file()), None):
                with findings.reading(str(path)):
                    listed[path] = read_text(path, MAX_LABEL_BYTES).strip().splitlines()
        if listed:
            return Description(_agreed(listed, findings))
    return Description(None)


def _agreed(written: dict[Path, Any], findings: Findings) -> list[str] | None:
    """One list of names from several files. labelImg only ever appends, so a list may extend another."""
    lists = {}
    for path, value in written.items():
        with findings.reading(str(path)):
            lists[path] = _name_list(value)
    if not lists:
        return None
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            findings.fault(
                f"{path}: its class names differ from those of {findings.relative(str(longest))}. "
                "Remove one file, or list their folders one by one in data.train."
            )
    return lists[longest]


def _name_list(value: Any) -> list[str]:
    if isinstance(value, dict):
        if not all(isinstance(key, str) and key.isdecimal() and int(key) < MAX_CLASSES for key in value):
            raise ValueError("the keys under `names` must be class ids: 0, 1, 2 and so on.")
        by_id = {int(key): name for key, name in value.items()}
        value = [by_id.get(number, "") for number in range(max(by_id, default=-1) + 1)]
    if not isinstance(value, list) or not value or not all(isinstance(name, str) for name in value):
        raise ValueError("the class names must be a list such as [cat, dog], or a mapping such as {0: cat, 1: dog}.")
    return [name.strip() for name in value]  # An empty name is a gap in the ids.


def _without_strays(pairs: Sequence[Pair], findings: Findings) -> list[Pair]:
    """Keep the images. One in a folder that has no labels at all and is not under images/ is no background."""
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


def _parse(path: str, description: Description) -> list[tuple[float, ...]]:
    rows = []
    for number, line in enumerate(read_text(path, MAX_LABEL_BYTES).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                rows.append(_row(words[:5] if description.keypoints else words, description.names))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return rows


def _row(words: list[str], names: list[str] | None) -> tuple[float, ...]:
    """One line -> (class id, x1, y1, x2, y2)."""
    try:
        label, *values = map(float, words)
    except ValueError:
        raise ValueError(
            f"{' '.join(words)[:60]!r} is not a class id and coordinates, with decimal points and spaces between."
        ) from None
    if len(values) < 4 or len(values) % 2:
        cause = " The last may be a confidence: these look like predictions." if len(values) == 5 else ""
        raise ValueError(f"{len(words)} values, where a box has 5 and a polygon 7, 9, 11 or so on.{cause}")
    if not label.is_integer() or not 0 <= label < MAX_CLASSES:
        raise ValueError(f"the class id {words[0]} is not a whole number from 0 to {MAX_CLASSES - 1:,}.")
    if names is not None and (label >= len(names) or not names[int(label)]):
        raise ValueError(
            f"class id {label:.0f} has no name; the names end at id {len(names) - 1}. "
            "The ids may count from 1 instead of 0, or the list of names may be out of date."
        )
    if (largest := max(map(abs, values))) > _MAX_FRACTION:
        raise ValueError(f"{largest:g} is not in 0..1. These look like pixels: divide by the image's width and height.")
    if len(values) == 4:
        x, y, width, height = values
        return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
    xs, ys = values[::2], values[1::2]
    return label, min(xs), min(ys), max(xs), max(ys)
