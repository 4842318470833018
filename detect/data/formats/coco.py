"""COCO JSON: one file for a whole split."""

from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect.data.formats.image_paths import find_images
from detect.data.formats.labels import Labels
from detect.data.problems import Findings
from detect.data.tree import Tree
from detect.utils.folders import is_junk
from detect.utils.json_ids import Id, decode_json, id_text, look_up
from detect.utils.limits import MAX_COORDINATE


# Decoding into these skips the segmentations, which are most of a file, and keeps the garbage collector out of it.
class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    filename: str | None = None
    coco_url: str | None = None  # LVIS has no file_name
    width: float | None = None
    height: float | None = None

    @property
    def file(self) -> str:
        return (self.file_name or self.filename or self.coco_url or "").replace("\\", "/")


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    attributes: Any = None  # CVAT's, which hold a box's rotation


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: Id
    supercategory: Any = None


class _File(msgspec.Struct, gc=False):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    info: Any = None


def read_coco(path: Path, tree: Tree, findings: Findings, open_images: bool) -> Labels:
    """Read a COCO annotation file. Raises ValueError if it is malformed."""
    file = decode_json(path, _File, "a COCO annotation file")
    images = [image for image in file.images if not is_junk(image.file)]
    if open_images and (nameless := next((image for image in images if not image.file), None)):
        raise ValueError(f"the image with id {nameless.id} has no `file_name`. Put its file's name under that key.")
    names = [id_text(image.id) for image in images]
    category_ids = [id_text(category.id) for category in file.categories]
    for what, ids in (("image", names), ("category", category_ids)):
        if len(set(ids)) < len(ids):
            raise ValueError(f"the {what} id {Counter(ids).most_common(1)[0][0]} is used more than once.")

    owners = look_up([row.image_id for row in file.annotations], {name: i for i, name in enumerate(names)})
    lengths = np.array([len(row.bbox or ()) for row in file.annotations], np.int64)
    if len(odd := np.flatnonzero((lengths != 4) & (lengths != 0))):
        raise ValueError(f"the bbox of annotations[{odd[0]}] is not [x, y, width, height].")
    keep = (owners >= 0) & (lengths == 4)
    if len(keep) and not keep.any():
        raise ValueError("no annotation has both a bbox and the id of a listed image.")
    findings.count("annotation_without_image", [str(path)] * int((owners < 0).sum()))
    findings.count("annotation_without_box", [str(path)] * int((lengths == 0).sum()))
    rows = file.annotations if keep.all() else [file.annotations[index] for index in np.flatnonzero(keep)]

    used = [row.category_id for row in rows]
    categories = _without_parent(file.categories, {id_text(value) for value in set(used)})
    if blank := [category.id for category in categories if not id_text(category.name).strip()]:
        raise ValueError(f"the category with id {blank[0]} has an empty name.")
    labels = look_up(used, {id_text(category.id): i for i, category in enumerate(categories)})
    if (labels < 0).any():
        raise ValueError(f"an annotation has category_id {used[labels.argmin()]}, which is not among the categories.")
    boxes = np.fromiter(chain.from_iterable(row.bbox or () for row in rows), np.float64, 4 * len(rows)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]

    files = [image.file or id_text(image.id) for image in images]
    paths = find_images(path, files, tree, findings) if open_images else files
    sizes = np.array([(image.width or 0, image.height or 0) for image in images]).reshape(-1, 2)
    return Labels(
        names=names,
        paths=paths,
        origins=paths,
        sizes=sizes.clip(0, MAX_COORDINATE).round().astype(np.int64),
        owners=owners[keep],
        boxes=boxes,
        units="pixels",
        classes=[id_text(category.name) for category in categories],
        labels=labels,
        crowd=np.array([row.iscrowd for row in rows], bool),
        areas=np.array([row.area or 0.0 for row in rows]),
        angles=np.array([_rotation(row.attributes) if row.attributes else 0.0 for row in rows]),
        category_ids=tuple(each.id if isinstance(each.id, str) else int(each.id) for each in categories),
        integer_ids=all(isinstance(image.id, int) for image in images),
        always_upright=isinstance(file.info, dict) and file.info.get("contributor") == "Label Studio",
    )


def _rotation(attributes: Any) -> float:
    value = attributes.get("rotation") if isinstance(attributes, dict) else None
    return value if isinstance(value, int | float) else 0.0  # Text there is a user's own attribute of that name.


def _without_parent(categories: list[_Category], used: set[str]) -> list[_Category]:
    """Roboflow lists the project's name as category 0, the parent of the real ones."""
    first = next((category for category in categories if id_text(category.id) == "0"), None)
    if first is None or "0" in used:
        return categories
    others = [category for category in categories if category is not first]
    is_parent = any(category.supercategory == first.name for category in others)
    return others if is_parent or (others and first.supercategory == "none") else categories
