"""labelme: one JSON file an image. Any shape with an area becomes its extent."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from detect.data.formats.labels import Labels
from detect.data.formats.rows import Rows, extent
from detect.data.problems import Findings
from detect.data.tree import Pair
from detect.utils.json_ids import Id, decode_json, id_text

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: Id
    points: list[tuple[float, float]]
    shape_type: str | None = None  # The first releases drew only polygons.
    group_id: Id | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: float | None = None
    image_height: float | None = None


def read_labelme(pairs: Sequence[Pair], findings: Findings) -> Labels:
    """Read the JSON of each pair."""
    findings.count("unlabelled_image", (pair.image for pair in pairs if pair.image and not pair.label))
    rows, origins = Rows(), []
    for _, image, label in pairs:
        if not label:
            continue
        if not image:
            findings.count("label_without_image", [label])
            continue
        with findings.reading(label):
            file = decode_json(Path(label), _File, "a labelme file")
            shapes = [shape for shape in file.shapes if shape.shape_type not in _WITHOUT_AREA and shape.points]
            findings.count("annotation_without_box", [label] * (len(file.shapes) - len(shapes)))
            objects = _objects(shapes)
            index = rows.add_image(image, file.image_width or 0, file.image_height or 0)
            origins.append(label)
            for name, points in objects:
                rows.add_box(index, name, extent(points))
    return rows.to_labels(list(rows.files), origins)


def _objects(shapes: list[_Shape]) -> list[tuple[str, list[tuple[float, float]]]]:
    """Each object's class and outline. Polygons of one class and group are the visible parts of one object."""
    outlines: dict[tuple[str, Id | None, int], list[tuple[float, float]]] = {}
    for number, shape in enumerate(shapes):
        points = shape.points
        if shape.shape_type == "circle":
            (x, y), radius = points[0], math.dist(points[0], points[-1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        is_part = shape.group_id is not None and shape.shape_type in ("polygon", None)
        outlines.setdefault((id_text(shape.label), shape.group_id, -1 if is_part else number), []).extend(points)
    return [(name, points) for (name, _, _), points in outlines.items()]
