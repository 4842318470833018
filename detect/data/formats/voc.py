"""Pascal VOC: one XML file an image, and split files that list stems."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect.data.formats.labels import Labels
from detect.data.formats.xml_files import parse_xml
from detect.data.problems import Findings
from detect.data.tree import Pair
from detect.utils.limits import MAX_COORDINATE, MAX_LABEL_BYTES
from detect.utils.paths import stem_of

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "unspecified": False, "false": False, "no": False, "true": True, "yes": True}


class _Object(NamedTuple):
    name: str
    difficult: bool
    corners: list[float]
    angle: float


class _File(NamedTuple):
    size: tuple[int, int]
    objects: list[_Object]
    by_label_studio: bool


def read_voc(pairs: Sequence[Pair], findings: Findings, open_images: bool) -> Labels:
    """Read the XML of each pair. Where no image is needed and there is none at all, the XML alone is enough."""
    labels_only = not open_images and not any(pair.image for pair in pairs)
    findings.count("unlabelled_image", (pair.image for pair in pairs if pair.image and not pair.label))
    if not labels_only:
        findings.count("label_without_image", (pair.label for pair in pairs if pair.label and not pair.image))

    names, paths, origins, files = [], [], [], []
    for name, image, label in pairs:
        if label and (image or labels_only):
            with findings.reading(label):
                files.append(_parse(label))
                names.append(name)
                paths.append(image or name)
                origins.append(label)
    objects = [each for file in files for each in file.objects]
    classes: dict[str, int] = {}
    labels = [classes.setdefault(each.name, len(classes)) for each in objects]
    return Labels(
        names=names,
        paths=paths,
        origins=origins,
        sizes=np.array([file.size for file in files], np.int64).reshape(-1, 2),
        owners=np.repeat(np.arange(len(files)), np.array([len(file.objects) for file in files], np.int64)),
        boxes=np.array([each.corners for each in objects], np.float64).reshape(-1, 4),
        units="voc",
        classes=list(classes),
        labels=np.array(labels, np.int64),
        difficult=np.array([each.difficult for each in objects], bool),
        angles=np.array([each.angle for each in objects]),
        always_upright=all(file.by_label_studio for file in files),
    )


def listed_pairs(split_file: Path, lines: list[str], pairs: list[Pair], findings: Findings) -> list[Pair]:
    """The pairs that a split file names, each once."""
    by_name = {pair.name: pair for pair in pairs}
    any_image = any(pair.image for pair in pairs)
    chosen = {}
    for line in lines:
        # The devkit's per-class lists follow each name with 1, 0 or -1.
        *folders, file = re.sub(r"\s+(-1|0|1)$|\.xml$", "", line).replace("\\", "/").split("/")
        spellings = [line, *("/".join([*folders[start:], stem_of(file)]) for start in range(len(folders) + 1))]
        pair = next((by_name[name] for name in spellings if name in by_name), None)
        if pair is None:
            if not line.startswith("#"):
                findings.unreadable(line, f"{split_file}: {line!r} has no image and no XML file.")
        elif not pair.image and any_image:
            findings.unreadable(str(pair.label), f"{pair.label}: its image is missing, but {split_file.name} lists it.")
        else:
            chosen[pair.name] = pair
    return list(chosen.values())


def _parse(path: str) -> _File:
    root = parse_xml(path, MAX_LABEL_BYTES)
    # Only direct children are read, so a <part>'s name and box are never taken for its object's.
    elements = list(root.iterchildren("object"))
    if root.tag.lower() != "annotation" and not elements:
        raise ValueError(f"not Pascal VOC XML: it starts with <{root.tag}>, not <annotation>.")
    children = _children(root)
    size = _children(children.get("size"))
    return _File(
        size=(_side(_text(size, "width")), _side(_text(size, "height"))),
        objects=[_object(element, number) for number, element in enumerate(elements or root.findall("*/object"), 1)],
        by_label_studio=_text(_children(children.get("owner")), "name") == "Label Studio",
    )


def _children(element: Any) -> dict[str, Any]:
    """The first child with each tag. One pass is several times quicker than a search for each."""
    return {} if element is None else {child.tag: child for child in reversed(element)}


def _text(children: dict[str, Any], tag: str) -> str:
    return (children[tag].text or "").strip() if tag in children else ""


def _object(element: Any, number: int) -> _Object:
    children = _children(element)
    name = _text(children, "name")
    if not name or "bndbox" not in children:
        raise ValueError(f"object {number} has no <{'bndbox' if name else 'name'}>.")
    box, corners = _children(children["bndbox"]), []
    for tag in _CORNERS:
        try:
            corners.append(float(_text(box, tag)))
        except ValueError:
            raise ValueError(f"object {number}: <{tag}> is {_text(box, tag)!r}, not a number like 12.5.") from None
    flag = _text(children, "difficult").lower()
    try:
        difficult = _FLAGS[flag] if flag in _FLAGS else float(flag) != 0
    except ValueError:
        raise ValueError(f"object {number}: <difficult> is {flag!r}, not 0 or 1.") from None
    return _Object(name, difficult, corners, _rotation(children.get("attributes", ())))


def _rotation(attributes: Any) -> float:
    """The degrees in CVAT's `rotation` attribute. Text there is a user's own attribute of that name."""
    for attribute in map(_children, attributes):
        if _text(attribute, "name") == "rotation" and re.fullmatch(r"-?\d+(\.\d*)?", _text(attribute, "value")):
            return float(_text(attribute, "value"))
    return 0.0


def _side(text: str | None) -> int:
    """A declared width or height. The image has the last word, so anything unreadable is 'not declared'."""
    try:
        side = float(text or 0)
    except ValueError:
        return 0
    return round(side) if 0 < side < MAX_COORDINATE else 0
