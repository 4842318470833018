"""The files below a folder, and the pairing of images with their label files.

Paths here are strings: a `Path` for each of a million files would cost more than reading their labels.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from detect.data.problems import Findings
from detect.utils.folders import is_junk, walk
from detect.utils.images import IMAGE_SUFFIXES
from detect.utils.overwriting import METRICS, PROBLEMS, SPLIT, holds_check
from detect.utils.paths import normal, split_suffix, stem_of

IMAGE_FOLDERS = frozenset({"images", "jpegimages", "image", "imgs", "img"})
LABEL_FOLDERS = frozenset({"annotations", "labels", "annotation", "label", "annots", "anns", "ann", "xmls", "xml"})
_ROLE_FOLDERS = IMAGE_FOLDERS | LABEL_FOLDERS
_MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")
_BESIDE_PROBLEMS = {PROBLEMS, "contact_sheet.jpg", SPLIT}  # what `detect check` writes


class Pair(NamedTuple):
    """An image and its label file, either of which may be absent."""

    name: str
    image: str | None
    label: str | None


class Tree:
    """Lists each folder once while a data set is read. Nothing outlives the read, so edited labels are always seen."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def below(self, folder: Path) -> dict[str, list[str]]:
        """Every folder in or below `folder`, with the names of its files."""
        if folder not in self._listings:
            top = str(folder)
            known = next((each for each in self._listings.values() if top in each), None)
            if known:
                listing = {key: names for key, names in known.items() if (key + os.sep).startswith(top + os.sep)}
            else:
                listing = dict(_data_files(folder))
            self._listings[folder] = listing
        return self._listings[folder]

    def files(self, folder: Path, suffixes: Collection[str] | None = None) -> list[str]:
        """The paths of the files in or below `folder`; given `suffixes`, of those that end in one."""
        return [
            parent + os.sep + name
            for parent, names in self.below(folder).items()
            for name in names
            if suffixes is None or name[name.rfind(".") :].lower() in suffixes
        ]


def _data_files(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder and the names of its files, without run folders and the outputs of `detect check`."""
    for parent, folders, names in walk(top):
        if METRICS in names and parent != str(top):
            folders.clear()
            continue
        hidden = {*_MASK_FOLDERS, *(_BESIDE_PROBLEMS if PROBLEMS in names and holds_check(Path(parent)) else ())}
        folders[:] = [name for name in folders if name not in hidden]
        yield parent, [name for name in names if name not in hidden]


def counterparts(folder: Path) -> list[tuple[Path, bool]]:
    """Where else the files of `folder` have their other half: images/train -> labels/train, Annotations -> JPEGImages.

    Each comes with whether it mirrors `folder` exactly, or also serves others (one flat folder of labels).
    """
    for pivot in (folder, *folder.parents[:3]):
        role = pivot.name.lower()
        if role in _ROLE_FOLDERS:
            others = LABEL_FOLDERS if role in IMAGE_FOLDERS else IMAGE_FOLDERS
            siblings = [each for each in sorted(pivot.parent.iterdir()) if each.name.lower() in others]
            mirrors = [(each / folder.relative_to(pivot), each) for each in siblings if each.is_dir()]
            if mirrors:
                return [(mirror, True) if mirror.is_dir() else (whole, False) for mirror, whole in mirrors]
    return []


def pair_folder(tree: Tree, folder: Path, suffix: str, findings: Findings) -> list[Pair]:
    """Pair the images of `folder` with the label files that end in `suffix`, wherever tools put them."""
    scope = [(folder, True), *counterparts(folder)]
    images = [path for place, _ in scope for path in tree.files(place, IMAGE_SUFFIXES)]
    labels = [path for place, _ in scope for path in tree.files(place, {suffix})]
    own = tuple(f"{place}{os.sep}" for place, exact in scope if exact)
    pairs = pair_files(images, labels, findings)
    return named([pair for pair in pairs if any(path and path.startswith(own) for path in pair[1:])])


def pair_files(images: Iterable[str], labels: Iterable[str], findings: Findings) -> list[Pair]:
    """Pair by stem: first within folders that mirror each other, then what is left, where the stem alone is enough."""
    places: dict[str, str] = {}
    groups: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate((images, labels)):
        for path in paths:
            parent, _, name = path.rpartition(os.sep)
            if parent not in places:
                places[parent] = "/".join(part for part in Path(parent).parts if part.lower() not in _ROLE_FOLDERS)
            # Some tools name the labels of a.jpg "a.jpg.xml".
            groups[places[parent], stem_of(split_suffix(name)[0])][side].append(path)

    pairs = []
    loose: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for (_, stem), (its_images, its_labels) in groups.items():
        if its_images and its_labels:
            pairs += _pair_group(stem, its_images, its_labels, findings)
        else:
            loose[stem][0].extend(its_images)
            loose[stem][1].extend(its_labels)
    # A folder whose other files have paired is in order as it is: a namesake elsewhere is another image.
    settled = {path.rpartition(os.sep)[0] for pair in pairs for path in pair[1:] if path}
    for stem, (its_images, its_labels) in loose.items():
        stray = [path for path in its_labels if path.rpartition(os.sep)[0] not in settled]
        if its_images and stray:
            pairs += _pair_group(stem, its_images, stray, findings)
            its_images, its_labels = [], [path for path in its_labels if path not in stray]
        pairs += [Pair(stem, image, None) for image in its_images] + [Pair(stem, None, path) for path in its_labels]
    return pairs


def _pair_group(stem: str, images: list[str], labels: list[str], findings: Findings) -> list[Pair]:
    if len(images) == len(labels) == 1:
        return [Pair(stem, images[0], labels[0])]
    exact = [(image, label) for image in images for label in labels if Path(label).stem == Path(image).name]
    if len(exact) == len(images) == len(labels):
        return [Pair(Path(image).name, image, label) for image, label in exact]
    if len(images) > 1 and len(nearest := _nearest_pairs(images, labels)) == len(labels):
        return [Pair(stem, image, nearest.get(image)) for image in images]
    folders = sorted({findings.relative(label.rpartition(os.sep)[0]) for label in labels})
    if len(images) == 1 and len(folders) == len(labels):  # The line is the same for each stem, so it is said once.
        findings.fault(
            f"{' and '.join(folders)} hold labels for the same images. Name one in data.train, or all to join their "
            f"boxes: 'data.train=[{', '.join(folders)}]'"
        )
        return []
    what, files = ("images", images) if len(images) > 1 else ("label files", labels)
    findings.fault(f"{' and '.join(map(findings.relative, files))}: {what} with one stem. Rename or remove one.")
    return []


def _nearest_pairs(images: list[str], labels: list[str]) -> dict[str, str]:
    """{image: label} for each label that shares more of its path with one image than with any other."""
    by_folder = defaultdict(list)
    for image in images:
        for folder in Path(image).parents:
            by_folder[folder].append(image)
    near = ((next((by_folder[up] for up in Path(label).parents if up in by_folder), []), label) for label in labels)
    return {found[0]: label for found, label in near if len(found) == 1}


def named(pairs: list[Pair]) -> list[Pair]:
    """Where stems repeat among the pairs, put as many folders before them as it takes to tell them apart."""
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.name].append(pair)
    result = []
    for stem, group in groups.items():
        whole = [pair for pair in group if pair.image and pair.label]
        if len(group) == 1:
            result += group
            continue
        folders = [Path(pair.image or pair.label or "").parent for pair in group]
        top = Path(os.path.commonpath(folders))
        for pair, folder in zip(group, folders, strict=True):
            parts = [part for part in folder.relative_to(top).parts if part.lower() not in _ROLE_FOLDERS]
            result.append(pair if whole == [pair] else pair._replace(name="/".join([*parts, stem])))
    return result


def locate(entry: str, bases: Sequence[Path], inside: Path) -> Path | None:
    """Find a path written on another machine or for another working folder, by dropping its leading folders.

    A match below `inside` wins, so a copied data set reads its own files and not the original's.
    """
    written = Path(entry.strip().replace("\\", "/"))
    tails = [Path(*written.parts[start:]) for start in range(max(len(written.parts), 1))]
    found = [path for tail in tails for base in bases if (path := normal(base / tail)).exists()]
    found = [path for path in found if not is_junk(path.name)]
    return next((path for path in found if path.is_relative_to(inside)), found[0] if found else None)
