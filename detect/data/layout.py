"""Finding a data set's format and splits from its folder, as labelling tools export it."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from detect.data.formats import yolo
from detect.data.formats.csv_table import is_box_table
from detect.data.formats.cvat import is_cvat, subsets_of
from detect.data.formats.unread import unread_format
from detect.data.formats.yolo_description import DESCRIPTION_SUFFIXES, descriptions
from detect.data.problems import Findings
from detect.data.splits import split_named_by, split_word
from detect.data.tree import Tree, counterparts, locate, pair_folder
from detect.errors import DetectError
from detect.utils.images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES
from detect.utils.limits import read_head
from detect.utils.paths import split_suffix, stem_of

FORMATS = {
    "voc": "Pascal VOC XML",
    "coco": "COCO JSON",
    "yolo": "YOLO text",
    "labelme": "labelme JSON",
    "cvat": "CVAT XML",
    "csv": "CSV",
}
LABEL_SUFFIXES = {"voc": ".xml", "yolo": ".txt", "labelme": ".json"}  # of the formats with a file for each image
_TRAINING_FORMATS = ("coco", "voc", "yolo")  # The others often lie beside these, as what they were made from or into.
_COCO_KEYS = ({b"images", b"file_name"}, {b"images", b"width"}, {b"annotations", b"category_id"})


@dataclass
class Layout:
    """The sources of each split: split files, COCO files or folders."""

    format: str
    train: list[Path] = field(default_factory=list)
    val: list[Path] = field(default_factory=list)
    test: list[Path] = field(default_factory=list)
    train_is_rest: bool = False  # `train` may hold the other splits' images too, which are then taken out


def find_layout(tree: Tree, findings: Findings, format: str) -> Layout:
    root = findings.root
    format = find_format(tree, root, format)
    if format not in LABEL_SUFFIXES:
        found = _splits_of_files(tree, findings, format)
    else:
        listed = _described_splits(tree, findings) if format == "yolo" else _split_files(tree, root)
        found = listed or _split_folders(tree, root, format)
    train = (
        found.get("train") or found.get("trainval") or found.get(None) or ([root] if format in LABEL_SUFFIXES else [])
    )
    return Layout(format, train, found.get("val", []), found.get("test", []), train_is_rest=not found.get("train"))


def find_format(tree: Tree, folder: Path, format: str) -> str:
    """The one format of the labels that belong to `folder`, unless `format` names it."""
    if format != "auto":
        return format
    scope = [folder, *(place for place, _ in counterparts(folder))]
    stems = {stem_of(path) for place in scope for path in tree.files(place, IMAGE_SUFFIXES)}
    # A folder that holds labels itself says which are meant, whatever lies beside it.
    others = [name for name in FORMATS if name not in _TRAINING_FORMATS]
    for names, places in product((_TRAINING_FORMATS, others), (scope[:1], scope[1:])):
        examples = {name: _example(tree, places, name, stems, folder) for name in names}
        found = {name: path for name, path in examples.items() if path}
        if len(found) > 1:
            kinds = " and as ".join(f"{FORMATS[name]} ({path.name})" for name, path in found.items())
            keys = " or ".join(f"data.format={name}" for name in found)
            raise DetectError(f"{folder} can be read as {kinds}.\nSay which with {keys}.")
        if found:
            return next(iter(found))
    for path in tree.files(folder, {".json", ".xml", ".csv", ".txt"}):
        if advice := unread_format(path):
            raise DetectError(f"{path} is {advice}")
    if coco_files(tree, folder, sure=False):
        return "coco"  # The reader will say what is wrong with it.
    if not stems and (pictures := tree.files(folder, OTHER_IMAGE_SUFFIXES)):
        raise DetectError(f"{pictures[0]} and its like are in a format that is not read. Save them as JPEG or PNG.")
    raise DetectError(
        f"No labels were found in {folder}, which holds {len(stems):,} images.\n"
        "Labels are Pascal VOC XML, YOLO text or labelme JSON files named like their images; "
        "or a COCO JSON, CVAT XML or CSV file."
    )


def label_files(tree: Tree, folder: Path, format: str, sure: bool = False) -> list[Path]:
    """The files below `folder` of a `format` that has one file for many images. See `coco_files` for `sure`."""
    if format == "coco":
        return coco_files(tree, folder, sure)
    suffix, is_one = (".xml", is_cvat) if format == "cvat" else (".csv", is_box_table)
    return [Path(path) for path in tree.files(folder, {suffix}) if is_one(path)]


def coco_files(tree: Tree, folder: Path, sure: bool = False) -> list[Path]:
    """The COCO annotation files below `folder`; unless `sure`, also broken files that are named like one."""
    files = []
    for path in map(Path, tree.files(folder, {".json"})):
        if path.name.startswith(("captions_", "image_info_", "panoptic_", "stuff_")):
            continue
        head = read_head(path)
        if head.startswith(b"["):  # detections
            continue
        named_so = re.search(r"instances|coco|annotations|^(result|train|val|valid|test)$", path.stem.lower())
        keys = set(re.findall(rb'"(images|annotations|file_name|category_id|width)"\s*:', head))
        is_coco = any(keys >= pair for pair in _COCO_KEYS)
        if is_coco or (named_so and not sure and not unread_format(str(path))):
            files.append(path)
    folders = {path.parent for path in files if path.name.startswith("instances")}
    return [path for path in files if not (path.name.startswith("person_keypoints") and path.parent in folders)]


def looks_like_labels(path: str, image_stems: set[str]) -> bool:
    """Whether a file is named after an image, or is VOC XML, CVAT XML or a table of boxes."""
    suffix = split_suffix(path)[1]
    if (suffix == ".xml" and is_cvat(path)) or (suffix == ".csv" and is_box_table(path)):
        return True
    return _is_label(path, "voc" if suffix == ".xml" else "yolo", image_stems)


def _is_label(path: str, format: str, image_stems: set[str]) -> bool:
    paired = stem_of(split_suffix(path)[0]) in image_stems
    if format == "labelme":  # Photo libraries also keep a JSON file beside each image.
        return paired and re.search(rb'"shapes"\s*:', read_head(path)) is not None
    if format == "voc":
        return paired or b"<annotation>" in read_head(path)
    return paired and "ImageSets" not in Path(path).parts and yolo.is_label(path)


def _example(tree: Tree, places: list[Path], format: str, image_stems: set[str], folder: Path) -> Path | None:
    """A label file of `format` in `places`. One for many images counts only in `folder` itself."""
    if format not in LABEL_SUFFIXES:
        return next(iter(label_files(tree, folder, format, sure=True)), None) if folder in places else None
    files = (path for place in places for path in tree.files(place, {LABEL_SUFFIXES[format]}))
    return next((Path(path) for path in files if _is_label(path, format, image_stems)), None)


def _splits_of_files(tree: Tree, findings: Findings, format: str) -> dict[str | None, list[Path]]:
    """Each file's split, by its name. A subset of a CVAT file is the source FILE/SUBSET."""
    root = findings.root
    found: dict[str | None, list[Path]] = defaultdict(list)
    for path in label_files(tree, root, format):
        subsets: list[str] = []
        with findings.reading(str(path)):
            subsets = subsets_of(path) if format == "cvat" else []
        for source in [path / subset for subset in subsets] if any(map(split_word, subsets)) else [path]:
            found[split_named_by(source.relative_to(root))].append(source)
    if not found:
        raise DetectError(f"No {format.upper()} annotation file was found in {root}.")
    if "train" in found or "trainval" in found:
        findings.count("outside_splits", map(str, found.pop(None, [])))
    for split, paths in found.items():
        # Files in different folders are batches of one data set. In one folder they may be versions of it.
        if len({path.parent for path in paths}) < len(paths) and paths[0].is_file() and split != "test":
            names = ", ".join(findings.relative(str(path)) for path in paths)
            key = "data.val" if split == "val" else "data.train"
            raise DetectError(
                f"{root} has several {format.upper()} files for one split: {names}.\nSay which with {key}=FILE."
            )
    return found


def _split_files(tree: Tree, root: Path) -> dict[str | None, list[Path]]:
    """VOC's ImageSets/Main/train.txt and its like, of every year below the root; or such lists anywhere."""
    lists = [Path(path) for path in tree.files(root, {".txt"})]
    lists = [path for path in lists if path.stem.isalpha() and split_word(path.stem)]  # Not cat_train.txt.
    lists = [path for path in lists if path.parent.name not in ("Layout", "Segmentation", "Action")]
    found: dict[str | None, list[Path]] = defaultdict(list)
    for path in lists:
        if read_head(path):
            found[split_word(path.stem)].append(path)
    return found


def _described_splits(tree: Tree, findings: Findings) -> dict[str | None, list[Path]]:
    """The splits that a data.yaml or a .data file gives, or else Darknet's train.txt and its like."""
    root = findings.root
    listed = {split: paths for split, paths in _split_files(tree, root).items() if _lists_images(paths[0])}
    described = descriptions(root, findings)
    if not described:
        folders = {Path(path).parent for path in tree.files(root, DESCRIPTION_SUFFIXES)}
        described = {key: each for top in sorted(folders) for key, each in descriptions(top, findings).items()}
    in_yaml = {path: content for path, content in described.items() if path.suffix != ".data"}
    described = in_yaml or described
    by_folder: dict[Path, tuple[Path, dict[str | None, list[Path]]]] = {}
    for path, content in described.items():
        bases = [path.parent]
        if isinstance(top := content.get("path"), str) and (base := locate(top, bases, root)):
            bases.insert(0, base)
        splits = _located_splits(path, content, bases, findings)
        if path.suffix == ".data":  # Darknet's often names only some of the lists that lie beside it.
            splits = _with_other_lists(splits, listed)
        if "train" not in splits:
            continue
        first, its_splits = by_folder.setdefault(path.parent, (path, splits))
        if its_splits != splits:
            raise DetectError(
                f"{first} and {path.name} give different splits.\nSay which with data.train and data.val."
            )
    found: dict[str | None, list[Path]] = defaultdict(list)
    for _, its_splits in by_folder.values():
        for split, places in its_splits.items():
            found[split] += places
    if found and not {"val", "test"} <= found.keys():  # A test folder is one even if the YAML is silent about it.
        claimed = found.get("val", []) + found.get("test", [])
        for name, places in _split_folders(tree, root, "yolo").items():
            if name == "test" or (name == "val" and not _nested(places, found["train"])):
                found.setdefault(name, [] if _nested(places, claimed) else places)
    return found or listed


def _located_splits(
    path: Path, content: dict[str, Any], bases: list[Path], findings: Findings
) -> dict[str | None, list[Path]]:
    """The files and folders that the description at `path` names for each split. Absent ones are counted."""
    splits = defaultdict(list)
    for key in ("train", "val", "valid", "validation", "test"):
        value = content.get(key)
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            if place := _locate_split(entry, bases, findings.root):
                splits[split_word(key)].append(place)
            else:
                findings.count("missing_split", [f"{path} ({key}: {entry})"])
    return dict(splits)


def _with_other_lists(
    splits: dict[str | None, list[Path]], lists: dict[str | None, list[Path]]
) -> dict[str | None, list[Path]]:
    claimed = {path for paths in splits.values() for path in paths}
    return {split: paths for split, paths in lists.items() if claimed.isdisjoint(paths)} | splits


def _nested(some: list[Path], others: list[Path]) -> bool:
    return any(one.is_relative_to(other) or other.is_relative_to(one) for one in some for other in others)


def _lists_images(path: Path) -> bool:
    lines = (line.strip() for line in read_head(path).decode(errors="replace").splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return split_suffix(first)[1] in IMAGE_SUFFIXES


def _locate_split(entry: str, bases: list[Path], root: Path) -> Path | None:
    """Like `locate`, but a missing valid/images must not shrink to the images/ that all splits share."""
    place = locate(entry, bases, root)
    named = split_named_by(Path(*Path(entry.replace("\\", "/")).parts[-2:]))
    return place if place and (named is None or named == split_named_by(Path(*place.parts[-2:]))) else None


def _split_folders(tree: Tree, root: Path, format: str) -> dict[str | None, list[Path]]:
    """train/, images/val/, obj_test_data/ and their like."""
    pairs = pair_folder(tree, root, LABEL_SUFFIXES[format], Findings(root))
    files: dict[str, list[str]] = defaultdict(list)
    for pair in pairs:
        if path := pair.image or (pair.label if format == "voc" else None):
            files[path.rpartition(os.sep)[0]] += [pair.label] if pair.label else []
    found: dict[str | None, list[Path]] = defaultdict(list)
    outside = []
    for folder in sorted(map(Path, files)):
        parts = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
        split = split_named_by(Path(*parts))
        if split is None:
            outside += files[str(folder)]
            continue
        depth = max(number for number, part in enumerate(parts, 1) if split_word(part))
        if (top := root.joinpath(*parts[:depth])) not in found[split]:
            found[split].append(top)
    if "val" not in found and "test" not in found and outside:
        return {}  # Photos sorted by class may well have a folder of trains.
    return found
