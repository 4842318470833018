"""What describes a YOLO data set: data.yaml, Darknet's .data file, and the lists of class names."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import yaml

from detect.data.problems import Findings
from detect.data.tree import Tree, counterparts, locate
from detect.utils.folders import is_junk
from detect.utils.limits import MAX_CLASSES, MAX_LABEL_BYTES, read_text

NAME_FILES = ("classes.txt", "_darknet.labels", "classes.names", "obj.names", "labels.txt")
DESCRIPTION_SUFFIXES = frozenset({".yaml", ".yml", ".data"})


class Description(NamedTuple):
    """What the files round some labels say about their rows."""

    names: list[str] | None
    long_rows: Literal["keypoints", "polygons"] | None = None  # what a row of more than five values holds, if stated


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category]


def descriptions(folder: Path, findings: Findings) -> dict[Path, dict[str, Any]]:
    """The keys of each YAML or .data file in `folder` that describes a data set, whatever it is called."""
    found = {}
    for path in sorted([*folder.glob("*.[yY]*[mM][lL]"), *folder.glob("*.data")]):
        if is_junk(path.name) or not path.is_file():
            continue
        with findings.reading(str(path)):
            content = _darknet_keys(path, findings) if path.suffix == ".data" else _yaml_keys(path)
            lists_splits = any(isinstance(content.get(key), str | list) for key in ("train", "valid"))
            if "names" in content or lists_splits:
                found[path] = content
    return found


def find_description(place: Path, tree: Tree, findings: Findings) -> Description:
    """The description of the labels in `place`, from the nearest data.yaml, or else the nearest list of names."""
    above = [place, *(folder for folder in place.parents if folder.is_relative_to(findings.root))]
    if not place.is_relative_to(findings.root):
        above += [*place.parents[:2], findings.root]
    below = [Path(key) for top in (place, *(each for each, _ in counterparts(place))) for key in tree.below(top)]
    long_rows = None
    for folders in (*([folder] for folder in above), below):
        described = {path: each for folder in folders for path, each in descriptions(folder, findings).items()}
        long_rows = long_rows or next(filter(None, map(_long_rows, described.values())), None)
        if names := {path: each["names"] for path, each in described.items() if "names" in each}:
            return Description(_agreed(names, findings), long_rows)
    for folders in (below, *([folder] for folder in above[1:])):
        if listed := {path: names for folder in folders for path, names in _listed_names(folder, findings).items()}:
            return Description(_agreed(listed, findings), long_rows)
    return Description(None, long_rows)


def _yaml_keys(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_LABEL_BYTES)
    if "names" not in text and "train:" not in text:
        return {}
    try:
        # BaseLoader runs no tag and keeps every value as text, so a class called `no` or `007` stays so.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"malformed YAML ({' '.join(str(error).split())}).") from None
    return content if isinstance(content, dict) else {}


def _darknet_keys(path: Path, findings: Findings) -> dict[str, Any]:
    """The `key = value` lines of a .data file. Its `names` is a file, whose lines take its place."""
    with path.open("rb") as file:  # Other programs give this suffix to large binary files.
        lines = file.read(2**16).decode("utf-8-sig", errors="replace").splitlines()
    keys: dict[str, Any] = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    names = locate(keys.pop("names", ""), [path.parent], findings.root)
    if names and names.is_file():
        keys["names"] = read_text(names, MAX_LABEL_BYTES).strip().splitlines()
    return keys


def _long_rows(content: dict[str, Any]) -> Literal["keypoints", "polygons"] | None:
    if "kpt_shape" in content:
        return "keypoints"
    return "polygons" if content.get("task") in ("segment", "obb") else None


def _listed_names(folder: Path, findings: Findings) -> dict[Path, Any]:
    """The names in the folder's list of classes, under that file's path; or nothing."""
    # Label Studio's ids are those of its notes.json. They need not be the line numbers of its classes.txt.
    by_id = _label_studio_names(folder / "notes.json")
    files = [*(folder / name for name in NAME_FILES), *sorted(folder.glob("[!.]*.names"))]
    if path := next((file for file in files if file.is_file()), None):
        with findings.reading(str(path)):
            lines = read_text(path, MAX_LABEL_BYTES).strip().splitlines()
            if set(map(str.strip, lines)) != set(by_id.values()):  # The list has been edited since the export.
                return {path: lines}
    return {folder / "notes.json": by_id} if by_id else {}


def _label_studio_names(path: Path) -> dict[str, str]:
    try:
        notes = msgspec.json.decode(read_text(path, MAX_LABEL_BYTES), type=_Notes, strict=False)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        return {}  # No such file, or somebody's own notes.
    return {str(category.id): category.name.strip() for category in notes.categories}


def _agreed(written: dict[Path, Any], findings: Findings) -> list[str] | None:
    """One list of names from several files. labelImg only ever appends, so a list may extend another."""
    lists = {}
    for path, value in written.items():
        with findings.reading(str(path)):
            lists[path] = _name_list(value)
    if not lists:
        return None
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            findings.fault(
                f"{path}: its class names differ from those of {findings.relative(str(longest))}. "
                "Remove one file, or list their folders one by one in data.train."
            )
    return lists[longest]


def _name_list(value: Any) -> list[str]:
    if isinstance(value, dict):
        if not all(isinstance(key, str) and key.isdecimal() and int(key) < MAX_CLASSES for key in value):
            raise ValueError("the keys under `names` must be class ids: 0, 1, 2 and so on.")
        by_id = {int(key): name for key, name in value.items()}
        value = [by_id.get(number, "") for number in range(max(by_id, default=-1) + 1)]
    if not isinstance(value, list) or not value or not all(isinstance(name, str) for name in value):
        raise ValueError("the class names must be a list such as [cat, dog], or a mapping such as {0: cat, 1: dog}.")
    return [name.strip() for name in value]  # An empty name is a gap in the ids.
