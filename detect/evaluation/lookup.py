"""Finding the images and classes that a file of detections names."""

from collections import Counter

import numpy as np

from detect.structures.table import AnnotationTable
from detect.utils.json_ids import id_text, look_up
from detect.utils.paths import stem_of
from detect.utils.text import class_key, first_few


def image_index(truth: AnnotationTable) -> dict[str, int]:
    """An image goes by its id; or, where that is clear, by its file's stem."""
    # Beside a COCO file's own ids, a stem that is read as a number could only mislead.
    return stem_index(truth, as_numbers=not truth.category_ids) | _unique(truth.names.tolist())


def stem_index(truth: AnnotationTable, as_numbers: bool) -> dict[str, int]:
    """Each image by its stem, and with `as_numbers` by that stem as a number too (000012: 12)."""
    stems = [stem_of(path) for path in truth.paths.tolist()]
    numbers = [(stem.lstrip("0") or "0") if stem.isdecimal() else stem for stem in stems] if as_numbers else []
    return _unique(numbers) | _unique(stems)


def _unique(keys: list[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def places_of_ids(ids: list, index: dict[str, int]) -> np.ndarray:
    """[len(ids)] the image of each id, or -1."""
    places = look_up(ids, index)
    if (places < 0).any():  # Perhaps file names, with their folders or suffixes.
        stems = {value: stem_of(id_text(value)) for value in set(ids)}
        places = np.where(places < 0, look_up([stems[value] for value in ids], index), places)
    return places


def places_of_files(files: list[str], truth: AnnotationTable) -> np.ndarray:
    """[len(files)] the image of each path, by as many of its last parts as tell the images apart; or -1."""

    def tails(path: str) -> list[str]:
        *folders, _ = path.replace("\\", "/").split("/")
        return ["/".join([*folders[start:], stem_of(path)]) for start in range(len(folders) + 1)]

    known = [(tail, index) for index, path in enumerate(truth.paths.tolist()) for tail in tails(path)]
    uses = Counter(tail for tail, _ in known)
    index = {tail: place for tail, place in known if uses[tail] == 1}
    places = {file: next((index[tail] for tail in tails(file) if tail in index), -1) for file in set(files)}
    return np.array([places[file] for file in files], np.int64)


def all_known(ids: list, places: np.ndarray) -> np.ndarray:
    if (places < 0).any():
        raise ValueError(
            f"{(places < 0).sum():,} detections are on images that the validation data lacks, such as "
            f"{ids[places.argmin()]!r}. Does data.val name the split that they were made on?"
        )
    return places


def check_finite(*values: np.ndarray) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise ValueError("a score or a coordinate is NaN or infinite.")


def labels_of_names(names: list[str], truth: AnnotationTable) -> np.ndarray:
    """[len(names)] each name's class, or -1 for one with no ground truth, which has no AP."""
    by_key = {class_key(name): label for label, name in enumerate(truth.classes)}
    by_name = {name: by_key.get(class_key(name), -1) for name in set(names)}
    if by_name and max(by_name.values()) < 0:
        theirs, ours = first_few(sorted(by_name), 5), first_few(truth.classes, 5)
        raise ValueError(f"none of its classes ({theirs}) is one of the data's ({ours}).")
    return np.array([by_name[name] for name in names], np.int64)
