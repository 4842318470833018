"""What a checkpoint remembers of its images, so that it knows them after they are moved, renamed or re-encoded."""

import hashlib
from base64 import b64decode, b64encode
from collections import Counter
from dataclasses import dataclass

import numpy as np

from detect.data.fingerprints import Fingerprints
from detect.data.look_alikes import perceptual_hashes
from detect.structures.table import AnnotationTable
from detect.utils.paths import stem_of

IMAGE_KEY = np.dtype([("digest", "<u8"), ("stem", "<u8"), ("looks", "u1", 32)])
_MOST_CHANGED_BITS = 24  # of a perceptual hash's 256


def image_keys(table: AnnotationTable, prints: Fingerprints) -> np.ndarray:
    """[N] of IMAGE_KEY: hashes of each image's bytes, of its name without folders, and of its looks."""
    keys = np.zeros(len(table), IMAGE_KEY)
    stems = (stem_of(path).encode(errors="replace") for path in table.paths.tolist())
    keys["digest"] = prints.digests
    keys["stem"] = np.frombuffer(b"".join(hashlib.sha256(stem).digest()[:8] for stem in stems), "<u8")
    keys["looks"] = perceptual_hashes(prints.thumbnails)
    return keys


@dataclass(frozen=True)
class SplitRecord:
    """The images of a run. A checkpoint of format 1 has `held_out` alone."""

    held_out: list[str] | None = None  # the validation images' paths under the root, if the run chose them itself
    train: np.ndarray | None = None  # of IMAGE_KEY
    val: np.ndarray | None = None
    look_alikes: np.ndarray | None = None  # the validation and test images that look like a training image

    @staticmethod
    def from_stored(held_out: list[str] | None, hashes: dict[str, str] | None) -> "SplitRecord":
        arrays = {name: np.frombuffer(b64decode(text), IMAGE_KEY) for name, text in (hashes or {}).items()}
        return SplitRecord(held_out, **arrays)

    def hashes(self) -> dict[str, str]:
        """The arrays as plain data, for `from_stored`."""
        return {name: b64encode(keys.tobytes()).decode() for name, keys in self._arrays().items()}

    def digests(self) -> dict[str, str]:
        """Only the hashes of the files' bytes, for a file that others are given. They show nothing of the images."""
        return {name: b64encode(keys["digest"].tobytes()).decode() for name, keys in self._arrays().items()}

    @staticmethod
    def from_digests(digests: dict[str, str]) -> "SplitRecord":
        arrays = {}
        for name in digests.keys() & {"train", "val", "look_alikes"}:
            values = np.frombuffer(b64decode(digests[name]), IMAGE_KEY["digest"])
            arrays[name] = np.zeros(len(values), IMAGE_KEY)
            arrays[name]["digest"] = values
        return SplitRecord(None, **arrays)

    def find_split(self, paths: list[str], keys: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """For N images, by their paths under the root and their keys: [N] masks of those trained on and held out.

        The second is None unless most of the held-out images are there.
        """
        if self.train is None or self.val is None:
            held = _same_paths(paths, self.held_out or [])
            found = 2 * held.sum() > len(self.held_out or [])
            return (~held, held) if found else (np.zeros_like(held), None)
        as_train, as_val = _likeness(keys, self.train), _likeness(keys, self.val)
        held = (as_val > 0) & (as_val >= as_train)
        return (as_train > 0) & ~held, held if 2 * held.sum() > len(self.val) else None

    def flatters(self, keys: np.ndarray) -> np.ndarray:
        """[N] which of these images were trained on, or look like one that was."""
        known = [each for each in (self.train, self.look_alikes) if each is not None]
        return _likeness(keys, np.concatenate(known)) > 0 if known else np.zeros(len(keys), bool)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: keys for name, keys in vars(self).items() if isinstance(keys, np.ndarray)}


def _likeness(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[N] 3 for the bytes and name of a `known` image, 2 for its bytes, 1 for its name and looks, and otherwise 0."""
    same_bytes = np.isin(keys["digest"], known["digest"])
    same_file = np.isin(keys["digest"] ^ keys["stem"], known["digest"] ^ known["stem"])
    likeness = 2 * same_bytes + same_file
    by_stem = known[np.argsort(known["stem"])]
    starts, ends = (np.searchsorted(by_stem["stem"], keys["stem"], side) for side in ("left", "right"))  # type: ignore[call-overload]
    for index in np.flatnonzero(~same_bytes & (ends > starts)):
        changed = np.unpackbits(by_stem["looks"][starts[index] : ends[index]] ^ keys["looks"][index], axis=1)
        likeness[index] = changed.sum(axis=1).min() <= _MOST_CHANGED_BITS
    return likeness


def _same_paths(paths: list[str], known: list[str]) -> np.ndarray:
    """[N] whether each path is a `known` one, or is the only file with the name of a known one that has gone."""
    names = [path.rpartition("/")[2] for path in paths]
    uses, wanted = Counter(names), set(known)
    moved = {path.rpartition("/")[2] for path in wanted.difference(paths)}
    pairs = zip(paths, names, strict=True)
    return np.array([path in wanted or (name in moved and uses[name] == 1) for path, name in pairs], bool)
