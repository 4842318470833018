"""Writing YOLO text, with the descriptions that Ultralytics, CVAT, Label Studio and labelImg each look for."""

from collections import Counter
from pathlib import Path

import numpy as np
import yaml

from detect.structures.table import AnnotationTable


def image_folder(split: str | None) -> str:
    return f"images/{split}" if split else "images"


def write(folder: Path, splits: dict[str | None, AnnotationTable]) -> dict[str, int]:
    """Write the labels of tables whose images are in place. Returns how often each thing could not be held."""
    classes = next(iter(splits.values())).classes
    names = "".join(f"{name}\n" for name in classes)
    lost: Counter[str] = Counter()
    for split, table in splits.items():
        labels = folder / "labels" / (split or "")
        labels.mkdir(parents=True, exist_ok=True)
        (labels / "classes.txt").write_text(names, encoding="utf-8")
        lost["crowds, left out"] += int(table.crowd.sum())
        lost["difficult objects, written as ordinary ones"] += int(table.difficult.sum())
        lost["repeated boxes, which count once"] += int(table.repeats().sum())
        lost["boxes far past the image's edge, clipped"] += _write_rows(labels, table.select_rows(~table.crowd))
    (folder / "classes.txt").write_text(names, encoding="utf-8")
    description = {split or "train": image_folder(split) for split in splits} | {"names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False, allow_unicode=True), "utf-8")
    return lost


def _write_rows(folder: Path, table: AnnotationTable) -> int:
    """Write each image's file. Returns how many boxes had to be clipped, since YOLO's values end at 0 and 1."""
    corners = table.exact_boxes() / np.tile(table.sizes, 2)[table.owners()]
    rows = _centres_and_sizes(corners)
    is_outside = ((rows < 0) | (rows > 1)).any(axis=1)
    rows[is_outside] = _centres_and_sizes(corners[is_outside].clip(0, 1))
    pairs = zip(table.labels.tolist(), rows.tolist(), strict=True)
    lines = [f"{label} {' '.join(f'{value:.8f}' for value in row)}\n" for label, row in pairs]
    for index in range(len(table)):
        (folder / f"{table.name(index)}.txt").write_text("".join(lines[table.rows(index)]), encoding="ascii")
    return int(is_outside.sum())


def _centres_and_sizes(corners: np.ndarray) -> np.ndarray:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
