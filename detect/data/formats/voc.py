"""Pascal VOC: one XML file an image, and split files that list stems."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from detect.data.formats.labels import Labels
from detect.data.limits import MAX_COORDINATE, MAX_LABEL_BYTES, read_bytes
from detect.data.problems import Findings
from detect.data.tree import Pair, stem_of

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "unspecified": False, "false": False, "no": False, "true": True, "yes": True}

Object = tuple[str, bool, list[float]]  # name, difficult, corners


def read_voc(pairs: Sequence[Pair], findings: Findings, open_images: bool) -> Labels:
    """Read the XML of each pair. Where no image is needed and there is none at all, the XML alone is enough."""
    labels_only = not open_images and not any(pair.image for pair in pairs)
    findings.count("unlabelled_image", (pair.image for pair in pairs if pair.image and not pair.label))
    if not labels_only:
        findings.count("label_without_image", (pair.label for pair in pairs if pair.label and not pair.image))

    names, paths, origins, sizes, counts = [], [], [], [], []
    objects: list[Object] = []
    for name, image, label in pairs:
        if label and (image or labels_only):
            with findings.reading(label):
                size, found = _parse(label)
                names.append(name)
                paths.append(image or name)
                origins.append(label)
                sizes.append(size)
                counts.append(len(found))
                objects += found
    classes: dict[str, int] = {}
    labels = [classes.setdefault(name, len(classes)) for name, _, _ in objects]
    return Labels(
        names=names,
        paths=paths,
        origins=origins,
        sizes=np.array(sizes, np.int64).reshape(-1, 2),
        owners=np.repeat(np.arange(len(counts)), np.array(counts, np.int64)),
        boxes=np.array([corners for _, _, corners in objects], np.float64).reshape(-1, 4),
        units="voc",
        classes=list(classes),
        labels=np.array(labels, np.int64),
        difficult=np.array([difficult for _, difficult, _ in objects], bool),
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
            findings.fault(f"{split_file}: {line!r} has no image and no XML file.")
        elif not pair.image and any_image:
            findings.fault(f"{pair.label}: its image is missing, though {split_file.name} lists it.")
        else:
            chosen[pair.name] = pair
    return list(chosen.values())


def _parse(path: str) -> tuple[tuple[int, int], list[Object]]:
    data = read_bytes(path, MAX_LABEL_BYTES)
    if b"<!ENTITY" in data.replace(b"\0", b""):  # Without its zero bytes, UTF-16 markup reads as ASCII.
        raise ValueError("it declares XML entities, which are never expanded. Remove the DOCTYPE.")
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"malformed XML ({error}).") from None
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    if root.tag.lower() != "annotation" and root.find("object") is None:
        raise ValueError(f"not Pascal VOC XML: it starts with <{root.tag}>, not <annotation>.")
    # Only direct children are read, so a <part>'s name and box are never taken for its object's.
    elements = root.findall("object") or root.findall("*/object")
    size = root.find("size")
    sides = (0, 0) if size is None else (_side(size.findtext("width")), _side(size.findtext("height")))
    return sides, [_object(element, number) for number, element in enumerate(elements, 1)]


def _object(element: ElementTree.Element, number: int) -> Object:
    name, box = element.findtext("name", "").strip(), element.find("bndbox")
    if not name or box is None:
        raise ValueError(f"object {number} has no <{'bndbox' if name else 'name'}>.")
    corners = []
    for tag in _CORNERS:
        text = box.findtext(tag, "")
        try:
            corners.append(float(text))
        except ValueError:
            raise ValueError(f"object {number}: <{tag}> is {text.strip()!r}, not a number like 12 or 12.5.") from None
    flag = element.findtext("difficult", "").strip().lower()
    try:
        return name, _FLAGS[flag] if flag in _FLAGS else float(flag) != 0, corners
    except ValueError:
        raise ValueError(f"object {number}: <difficult> is {flag!r}, not 0 or 1.") from None


def _side(text: str | None) -> int:
    """A declared width or height. The image has the last word, so anything unreadable is 'not declared'."""
    try:
        side = float(text or 0)
    except ValueError:
        return 0
    return round(side) if 0 < side < MAX_COORDINATE else 0
