"""COCO JSON: one file for a whole split."""

import os
from collections import Counter, defaultdict
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detect.data.formats.labels import Labels
from detect.data.problems import Findings
from detect.data.splits import split_named_by
from detect.data.tree import Tree
from detect.utils.folders import is_junk
from detect.utils.images import IMAGE_SUFFIXES
from detect.utils.json_ids import Id, decode_json, id_text, look_up
from detect.utils.limits import MAX_COORDINATE
from detect.utils.paths import common_start, common_tail, normal, stem_of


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
    paths = _find_images(path, files, tree, findings) if open_images else files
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


def _find_images(file: Path, names: list[str], tree: Tree, findings: Findings) -> list[str]:
    """The path of each `file_name`: of the images with its stem, the one whose name and folders agree best."""
    top = findings.root if file.is_relative_to(findings.root) else file.parent
    if top == file.parent and top.name.lower() == "annotations":
        top = top.parent
    by_stem = defaultdict(list)
    for path in tree.files(top, IMAGE_SUFFIXES):
        by_stem[stem_of(path)].append(path)
    split = split_named_by(Path(findings.relative(str(file))))

    @cache
    def standing(folder: str) -> tuple[int, bool, int]:
        parts = Path(folder).parts
        same_split = split_named_by(Path(folder).relative_to(top)) == split
        return common_start(file.parent.parts, parts), same_split, -len(parts)

    found: list[str | None] = []
    for name in names:
        options = by_stem.get(stem_of(name), [])
        if len(options) > 1:
            scores = {path: (common_tail(name, path), *standing(_folder_of(path))) for path in options}
            best = max(scores.values())
            options = [path for path in options if scores[path] == best]
            if len(options) > 1:
                both = " or ".join(map(findings.relative, options))
                findings.fault(f"{file}: {name!r} may be {both}. Give its folder in file_name.")
        found.append(options[0] if options else None)

    # A missing image must not be replaced by a namesake: one of another split, or one that another entry names.
    uses = Counter(found)
    at_home = sum(standing(_folder_of(path))[1] for path in found if path) > len(found) / 2
    paths = []
    for name, match in zip(names, found, strict=True):
        strayed = match and split and at_home and not standing(_folder_of(match))[1] and common_tail(name, match) < 2
        if not match or strayed or (uses[match] > 1 and common_tail(name, match) < min(name.count("/") + 1, 2)):
            match = str(normal(file.parent / name))
        paths.append(match)
    if paths and not any(Path(path).exists() for path in paths):
        raise ValueError(f"none of its {len(paths):,} images, such as {names[0]!r}, is in or below {top}.")
    return paths


def _folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]
