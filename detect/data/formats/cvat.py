"""CVAT's own XML, "CVAT for images": one file, which in a project's export holds every split."""

from pathlib import Path
from typing import Any

from detect.data.formats.image_paths import find_images
from detect.data.formats.labels import Labels
from detect.data.formats.rows import Rows, extent
from detect.data.formats.xml_files import parse_xml
from detect.data.problems import Findings
from detect.data.tree import Tree
from detect.utils.limits import MAX_LIST_BYTES, read_head


def is_cvat(path: str) -> bool:
    head = read_head(path)
    return b"<annotations>" in head and b"<version>" in head


def subsets_of(path: Path) -> list[str]:
    """The names that the file gives its images' subsets, if it gives any."""
    return sorted({image.get("subset") or "" for image in parse_xml(path, MAX_LIST_BYTES).iterchildren("image")} - {""})


def read_cvat(path: Path, subset: str | None, tree: Tree, findings: Findings, open_images: bool) -> Labels:
    """Read one `subset` of a file, or all of it. Raises ValueError if it is malformed."""
    root = parse_xml(path, MAX_LIST_BYTES)
    if root.find("track") is not None:
        raise ValueError('it holds tracks. In CVAT, export it as "CVAT for images", with its images.')
    listed = (label for label in root.iterfind("meta//labels/label") if label.findtext("type") != "tag")
    rows, passed_over = Rows(filter(None, (label.findtext("name") for label in listed))), 0
    for image in root.iterchildren("image"):
        if subset not in (None, image.get("subset")):
            continue
        try:
            # A project's images lie in a folder for each subset, and their names may repeat.
            file = "/".join(filter(None, (image.get("subset"), image.attrib["name"])))
            index = rows.add_image(file, float(image.get("width", 0)), float(image.get("height", 0)))
            for shape in image:
                if corners := _corners(shape):
                    rows.add_box(index, shape.attrib["label"], corners, float(shape.get("rotation", 0)))
                passed_over += not corners
        except (KeyError, ValueError) as error:
            cause = f"lacks {error}" if isinstance(error, KeyError) else "has a value that is not a number"
            raise ValueError(f"the <image> on line {image.sourceline}, or a shape in it, {cause}.") from None
    findings.count("annotation_without_box", [str(path)] * passed_over)
    paths = find_images(path, list(rows.files), tree, findings) if open_images else list(rows.files)
    return rows.to_labels(paths, paths)


def _corners(shape: Any) -> list[float]:
    """The shape's xyxy extent before any rotation; or nothing, for a shape with no area."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "box":
        return numbers("xtl", "ytl", "xbr", "ybr")
    if shape.tag == "polygon":
        return extent([[float(value) for value in point.split(",")] for point in shape.attrib["points"].split(";")])
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return [x - across, y - down, x + across, y + down]
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    return []
