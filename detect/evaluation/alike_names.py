"""Finding class names that are probably one name written in two ways."""

import re
from collections import defaultdict
from itertools import combinations

import numpy as np

from detect.evaluation.suspects import Suspects
from detect.structures.table import AnnotationTable

_SAME_LETTERS, _ONE_SLIP = 0.99, 0.9  # the two kinds' scores
_SHORTEST = 5  # letters. Shorter names often differ by one, as cat and car do.
_RARE = 0.2  # A slip of the keys is much rarer than the name that was meant.
_MOST_ALIKE = 8  # More names than this that differ in one place are a series, such as part_a to part_z.


def alike_names(truth: AnnotationTable) -> Suspects:
    """A suspect for each class that seems to be a commoner one misspelt, at its first box."""
    counts = truth.class_counts()
    plain = {int(label): _plain(truth.classes[label]) for label in np.argsort(counts, kind="stable") if counts[label]}
    # Two names are one slip apart if leaving out a letter, or none, of each makes them equal.
    groups = defaultdict(list)
    for label, name in plain.items():
        for shorter in {name} | {name[:at] + name[at + 1 :] for at, letter in enumerate(name) if letter.isalpha()}:
            groups[shorter].append(label)
    meant = {}
    for group in (group for group in groups.values() if len(group) <= _MOST_ALIKE):
        for rarer, commoner in combinations(group, 2):
            if plain[rarer] == plain[commoner]:
                meant[rarer] = commoner, _SAME_LETTERS
            elif len(plain[commoner]) >= _SHORTEST and counts[rarer] <= _RARE * counts[commoner]:
                meant.setdefault(rarer, (commoner, _ONE_SLIP))
    rows = np.array([np.argmax(truth.labels == label) for label in meant], np.int64)
    labels = np.array([label for label, _ in meant.values()], np.int64)
    scores = np.array([score for _, score in meant.values()])
    return Suspects.of_labels("class_name", truth, rows, scores, truth.boxes[rows], labels)


def _plain(name: str) -> str:
    """A name without its case, the gaps between its words, and an English plural."""
    return re.sub(r"(?<=\D)[\s_.-]+(?=\w)|(?<=\w\w\w)s$", "", name.casefold())
