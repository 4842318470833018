"""CSV with a header and a row for each box, as Roboflow, the TensorFlow tutorials and VoTT write it."""

import csv
import io
import re
from pathlib import Path
from urllib.parse import unquote

from detect.data.formats.image_paths import find_images
from detect.data.formats.labels import Labels
from detect.data.formats.rows import Rows
from detect.data.problems import Findings
from detect.data.tree import Tree
from detect.utils.images import IMAGE_SUFFIXES
from detect.utils.limits import MAX_LIST_BYTES, read_head, read_text
from detect.utils.paths import stem_of

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FILE = ("filename", "image", "file", "imagename", "imagepath", "path", "imageid")
_CLASS = ("class", "label", "classname", "category", "name")
_PREDICTED = ("score", "confidence")


def is_box_table(path: str) -> bool:
    """Whether the header names an image, a class and four corners, and no score."""
    names = set(_header(read_head(path).decode(errors="replace"))[1])
    return (
        names >= set(_CORNERS) and names.isdisjoint(_PREDICTED) and all(names & set(each) for each in (_FILE, _CLASS))
    )


def read_csv(path: Path, tree: Tree, findings: Findings, open_images: bool) -> Labels:
    """Read a file that `is_box_table`. A row with an image alone marks background. Raises ValueError if malformed."""
    text = read_text(path, MAX_LIST_BYTES).lstrip()
    delimiter, names = _header(text)
    file_key, class_key = (next(name for name in options if name in names) for options in (_FILE, _CLASS))
    records, rows = csv.DictReader(io.StringIO(text, newline=None), names, restval="", delimiter=delimiter), Rows()
    try:
        next(records)
        for record in records:
            if not any(record[key].strip() for key in (file_key, class_key, *_CORNERS)):
                continue
            if any(record.get(None, ())):
                raise ValueError("it has more cells than the header. Quote any name that holds a comma.")
            size = (_number(record.get(key) or "0") for key in ("width", "height"))
            image = rows.add_image(record[file_key].strip().replace("\\", "/"), *size)
            if any(record[key].strip() for key in (class_key, *_CORNERS)):
                rows.add_box(image, record[class_key], [_number(record[key]) for key in _CORNERS])
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {records.line_num}: {error}") from None
    files = _as_on_disk(list(rows.files), tree, findings.root)
    paths = find_images(path, files, tree, findings) if open_images else files
    labels = rows.to_labels(paths, paths)
    if len(labels.boxes) and abs(labels.boxes).max() <= 1:
        raise ValueError("no coordinate is over 1. They must be in pixels: multiply by the image's width and height.")
    return labels


def _header(text: str) -> tuple[str, list[str]]:
    """The delimiter, which is a semicolon in many countries' spreadsheets, and the columns' names in plain letters."""
    line = next(iter(text.splitlines()), "")
    delimiter = max(",;\t", key=line.count)
    return delimiter, [re.sub("[^a-z0-9]", "", name.lower()) for name in line.split(delimiter)]


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text!r} is not a number like 12.5.") from None


def _as_on_disk(files: list[str], tree: Tree, root: Path) -> list[str]:
    """VoTT writes "my photo.jpg" as "my%20photo.jpg"."""
    stems = {stem_of(path) for path in tree.files(root, IMAGE_SUFFIXES)}
    return [file if stem_of(file) in stems else unquote(file) for file in files]
