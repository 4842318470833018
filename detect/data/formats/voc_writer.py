"""Writing Pascal VOC XML, laid out as the devkit and CVAT have it."""

from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from detect.structures.table import AnnotationTable
from detect.utils.drawing import colour


def image_folder(split: str | None) -> str:
    return "JPEGImages"


def write(folder: Path, splits: dict[str | None, AnnotationTable]) -> dict[str, int]:
    """Write the labels of tables whose images are in place. Returns how often each thing could not be held."""
    (folder / "Annotations").mkdir()
    (folder / "ImageSets/Main").mkdir(parents=True)
    for split, table in splits.items():
        boxes = table.exact_boxes()
        boxes[:, :2] += 1  # VOC counts pixels from 1, and includes the last.
        for index in range(len(table)):
            content = etree.tostring(_annotation(table, index, boxes), encoding="utf-8", pretty_print=True)
            (folder / "Annotations" / f"{table.name(index)}.xml").write_bytes(content)
        lines = "".join(f"{name}\n" for name in table.names.tolist())
        (folder / "ImageSets/Main" / f"{split or 'default'}.txt").write_text(lines, encoding="utf-8")
    tables = list(splits.values())
    if not any(":" in name for name in tables[0].classes):  # CVAT's list of classes has no way to write a colon.
        rows = (f"{name}:{','.join(map(str, colour(label)))}::\n" for label, name in enumerate(tables[0].classes))
        (folder / "labelmap.txt").write_text("".join(rows), encoding="utf-8")
    sides = np.concatenate([table.boxes[:, 2:] - table.boxes[:, :2] for table in tables])
    return {
        "crowds, written as difficult objects": sum(int(table.crowd.sum()) for table in tables),
        "boxes under one pixel across, which come out wider": int((sides.min(axis=1) < 1).sum()),
        "classes with no box, left out": int(np.all([table.class_counts() == 0 for table in tables], axis=0).sum()),
    }


def _annotation(table: AnnotationTable, index: int, boxes: np.ndarray) -> Any:
    root = etree.Element("annotation")
    _add(root, folder=image_folder(None), filename=table.path(index).name)
    _add(etree.SubElement(root, "size"), width=table.size(index)[0], height=table.size(index)[1], depth=3)
    for row in range(*table.offsets[index : index + 2]):
        element, is_difficult = etree.SubElement(root, "object"), table.difficult[row] or table.crowd[row]
        _add(
            element, name=table.classes[table.labels[row]], pose="Unspecified", truncated=0, difficult=int(is_difficult)
        )
        xmin, ymin, xmax, ymax = (f"{value:.3f}".rstrip("0").rstrip(".") for value in boxes[row])
        _add(etree.SubElement(element, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    return root


def _add(parent: Any, /, **children: Any) -> None:
    for tag, value in children.items():
        etree.SubElement(parent, tag).text = str(value)
