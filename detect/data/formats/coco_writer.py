"""Writing COCO JSON, laid out as CVAT has it."""

import json
from pathlib import Path
from typing import Any

from detect.structures.table import AnnotationTable


def image_folder(split: str | None) -> str:
    return f"images/{split}" if split else "images"


def write(folder: Path, splits: dict[str | None, AnnotationTable]) -> dict[str, int]:
    """Write the labels of tables whose images are in place. Returns how often each thing could not be held."""
    (folder / "annotations").mkdir()
    for split, table in splits.items():
        text = json.dumps(_content(table))  # in ASCII, since many tools read it in the system's own encoding
        (folder / "annotations" / f"instances_{split or 'default'}.json").write_text(text, encoding="ascii")
    difficult = sum(int(table.difficult.sum()) for table in splits.values())
    return {"difficult objects, written as ordinary ones": difficult}


def _content(table: AnnotationTable) -> dict[str, Any]:
    """Every id counts from 1: pycocotools takes an annotation with id 0 for no match."""
    xywh = table.exact_boxes()
    xywh[:, 2:] -= xywh[:, :2]
    columns = (table.owners() + 1, table.labels + 1, xywh.round(3), table.areas.round(3), table.crowd.astype(int))
    keys = ("image_id", "category_id", "bbox", "area", "iscrowd")
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {
        "info": {},
        "licenses": [],
        "images": [
            {"id": index + 1, "file_name": table.path(index).name, "width": width, "height": height}
            for index, (width, height) in enumerate(table.sizes.tolist())
        ],
        "annotations": [
            {"id": number, **dict(zip(keys, row, strict=True)), "segmentation": []}
            for number, row in enumerate(rows, 1)
        ],
        "categories": [
            {"id": number, "name": name, "supercategory": ""} for number, name in enumerate(table.classes, 1)
        ],
    }
