"""Finding the images that a file of labels names, wherever they lie now."""

import os
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from detect.data.problems import Findings
from detect.data.splits import split_named_by
from detect.data.tree import Tree
from detect.utils.images import IMAGE_SUFFIXES
from detect.utils.paths import common_start, common_tail, normal, stem_of


def find_images(file: Path, names: list[str], tree: Tree, findings: Findings) -> list[str]:
    """The path of each of `names`: of the images with its stem, the one whose name and folders agree best."""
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
                findings.fault(f"{file}: {name!r} may be {both}. Give its folder before its name.")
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
