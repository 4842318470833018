"""Setting validation images aside, for a data set that has none."""

import hashlib
from collections import Counter, defaultdict

import numpy as np

from detect.data.look_alikes import in_natural_order
from detect.structures.table import AnnotationTable
from detect.utils.paths import stem_of

VAL_SHARE = 0.2
MAX_VAL_IMAGES = 5000
_OVERSHOOT = 1.5  # Whole groups may take validation this far past its share before smaller ones are preferred.


def choose_validation(
    table: AnnotationTable, seed: int, groups: np.ndarray, share: float = VAL_SHARE
) -> np.ndarray | None:
    """[N] a mask of about `share` of the images, with each class on both sides where it can be.

    Images with one number in the [N] `groups` stay on one side. The choice depends on the seed and the data only, not
    on the folder or the format. Returns None if no labelled image can be spared.
    """
    keys = _keys(table)
    wanted = min(max(round(share * len(table)), 1), MAX_VAL_IMAGES)
    units = _units(keys, groups)
    # If nearly all is one video, it must be parted. Long runs of frames leak the least, and single ones the most.
    for longest in (len(table), wanted, 1):
        runs = [unit[start : start + longest] for unit in units for start in range(0, len(unit), longest)]
        # Ordering by a hash, unlike shuffling, leaves most images on their side when more are labelled.
        runs.sort(key=lambda run: hashlib.sha256(f"{seed}/{keys[run[0]]}".encode(errors="replace")).digest())
        chosen = _choose(table, runs, wanted)
        if 3 * chosen.sum() >= wanted and np.diff(table.offsets)[chosen].any():
            return chosen
    return chosen if np.diff(table.offsets)[chosen].any() else None


def _keys(table: AnnotationTable) -> list[str]:
    stems = [stem_of(path) for path in table.paths.tolist()]
    repeats = Counter(stems)
    return [f"{stem}/{table.name(index)}" if repeats[stem] > 1 else stem for index, stem in enumerate(stems)]


def _units(keys: list[str], groups: np.ndarray) -> list[list[int]]:
    """The images that must stay together, each list in the order of its names."""
    members: dict[int, list[int]] = defaultdict(list)
    for index in in_natural_order(keys):
        members[int(groups[index])].append(index)
    return list(members.values())


def _choose(table: AnnotationTable, units: list[list[int]], wanted: int) -> np.ndarray:
    usable = table.for_training()
    scored = np.where(usable.crowd | usable.difficult, -1, usable.labels)
    classes_of = [{label for index in unit for label in scored[usable.rows(index)].tolist()} - {-1} for unit in units]
    holders = defaultdict(list)
    for number, labels in enumerate(classes_of):
        for label in labels:
            holders[label].append(number)
    left_in_train = {label: len(numbers) for label, numbers in holders.items()}
    chosen, taken = np.zeros(len(table), bool), 0

    def take(number: int, limit: float) -> bool:
        nonlocal taken
        unit = units[number]
        is_last_of_a_class = any(left_in_train[label] == 1 for label in classes_of[number])
        if chosen[unit[0]] or is_last_of_a_class or (len(unit) > 1 and taken + len(unit) > limit):
            return False
        chosen[unit] = True
        taken += len(unit)
        for label in classes_of[number]:
            left_in_train[label] -= 1
        return True

    rarest_first = sorted(holders, key=lambda label: (len(holders[label]), table.classes[label]))
    for limit, enough in ((_OVERSHOOT * wanted, wanted), (len(table) / 2, wanted / 2)):
        for label in rarest_first:
            if left_in_train[label] == len(holders[label]):
                any(take(number, limit) for number in holders[label])
        for number in range(len(units)):
            if taken < enough:
                take(number, limit)
    return chosen
