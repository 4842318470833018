"""One look at every image before training: its digest, a thumbnail, and whether it can be decoded at all."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from detect.data.problems import Findings
from detect.errors import DetectError
from detect.structures.table import AnnotationTable
from detect.utils.cores import usable_cores
from detect.utils.images import decode
from detect.utils.pixels import to_rgb8
from detect.utils.terminal import track

THUMBNAIL_SIDE = 32
_IMAGES_A_TASK = 32
_IMAGES_WORTH_A_BAR = 2000


class Fingerprints(NamedTuple):
    """What tells the N images of a table apart."""

    digests: np.ndarray  # uint64 [N] of the files' bytes
    thumbnails: np.ndarray  # uint8 [N, 32, 32] grey and upright


class _Seen(NamedTuple):
    digest: int
    thumbnail: bytes
    value_range: tuple[float, float] | None  # if the image is deeper than 8 bits
    flaws: tuple[str, ...]


class ImageSurvey:
    """Decodes each image once, on several threads, and remembers what it saw. Flaws go to `findings`."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._seen: dict[str, _Seen | DetectError] = {}

    def errors(self, table: AnnotationTable) -> dict[int, DetectError]:
        """Why each image that cannot be decoded cannot, by its index."""
        return {index: seen for index, seen in enumerate(self._look(table)) if isinstance(seen, DetectError)}

    def fingerprints(self, table: AnnotationTable) -> Fingerprints:
        """The fingerprints of a table whose images can all be decoded."""
        seen = [each for each in self._look(table) if isinstance(each, _Seen)]
        assert len(seen) == len(table)
        pixels = np.frombuffer(b"".join(each.thumbnail for each in seen), np.uint8)
        digests = np.array([each.digest for each in seen], np.uint64)
        return Fingerprints(digests, pixels.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE))

    def deep_images(self, table: AnnotationTable) -> dict[int, tuple[float, float]]:
        """The least and greatest value of each image that is deeper than 8 bits, by its index."""
        numbered = enumerate(self._look(table))
        return {index: seen.value_range for index, seen in numbered if isinstance(seen, _Seen) and seen.value_range}

    def _look(self, table: AnnotationTable) -> list[_Seen | DetectError]:
        paths = table.paths.tolist()
        new = [index for index, path in enumerate(paths) if path not in self._seen]
        tasks = [new[start : start + _IMAGES_A_TASK] for start in range(0, len(new), _IMAGES_A_TASK)]
        pool = ThreadPoolExecutor(min(8, usable_cores()))
        try:
            results = pool.map(lambda task: [_look_at(table, index) for index in task], tasks)
            if len(new) >= _IMAGES_WORTH_A_BAR:
                results = track(results, "reading images", len(tasks))
            for task, seen in zip(tasks, results, strict=True):
                self._seen.update(zip((paths[index] for index in task), seen, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
        for path in (paths[index] for index in new):
            for kind in getattr(self._seen[path], "flaws", ()):
                self.findings.count(kind, [path])
        return [self._seen[path] for path in paths]


def _look_at(table: AnnotationTable, index: int) -> _Seen | DetectError:
    try:
        image = table.image(index)
        decoded = decode(image, at_least=(THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        digest = hashlib.sha256(image.read_bytes() if isinstance(image, Path) else image.tobytes()).digest()
    except DetectError as error:
        return error.with_traceback(None)
    except OSError as error:
        return DetectError(f"{table.paths[index]}: {error.strerror}.")
    pixels, value_range = decoded.pixels, None
    if pixels.dtype != np.uint8:
        pixels, value_range = _stretched(pixels)
    grey = Image.fromarray(to_rgb8(pixels)).convert("L")
    thumbnail = grey.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.HAMMING, reducing_gap=3)
    flaws = tuple(kind for kind in ("extra_bands", "extra_pages") if getattr(decoded, kind))
    return _Seen(int.from_bytes(digest[:8], "little"), thumbnail.tobytes(), value_range, flaws)


def _stretched(pixels: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """A deep image in 8 bits by its own range, since the data set's is not known yet; and its extreme values."""
    step = max(1, min(pixels.shape[:2]) // (8 * THUMBNAIL_SIDE))
    values = np.nan_to_num(pixels[::step, ::step].astype(np.float32), posinf=0, neginf=0)
    least, black, white, most = np.percentile(values, [0, 0.1, 99.9, 100]).tolist()
    scaled = (values.clip(black, white) - black) * (255 / ((white - black) or 1))
    return scaled.astype(np.uint8), (least, most)
