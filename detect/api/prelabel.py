"""Turning predictions into a data set for people to correct."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detect.data.writing import refuse_filled, write_dataset
from detect.errors import DetectError
from detect.inference.label_order import doubt, label_order, looks
from detect.inference.prediction import Prediction
from detect.inference.video import VIDEO_SUFFIXES
from detect.loading.inputs import in_batches
from detect.structures.table import AnnotationTable, large_enough
from detect.utils.files import folder_written_aside

ORDER = "label_first.txt"


def guard_prelabels(
    out: Path | None, inputs: Sequence[Path], files: list[Path], other_outputs: list[Path | None], crops: bool
) -> None:
    """Raise DetectError, before any work, unless a data set of just these `files` can be written to `out`."""
    if crops:
        raise DetectError("Crops inside a data set would be taken for its photos. Use --crops in a command of its own.")
    for video in (path for path in files if path.suffix.lower() in VIDEO_SUFFIXES):
        raise DetectError(f"--labels is for photos, and {video} is a video. Save the frames to label as images first.")
    if out:
        refuse_filled(out, inputs)
        for path in (path for path in other_outputs if path and path.resolve().is_relative_to(out.resolve())):
            raise DetectError(f"{path} would be inside the data set. Name a file outside {out}.")


class Prelabels:
    """Gathers the images' predictions. Those over `threshold` become labels, and those near it show doubt."""

    def __init__(self, classes: list[str], threshold: float) -> None:
        self.classes, self.threshold = classes, threshold
        self._found: list[Prediction] = []
        self._doubts: list[float] = []

    def add(self, found: Prediction) -> Prediction:
        """Returns the part of `found` that is labelled."""
        self._doubts.append(doubt(found.scores, self.threshold))
        self._found.append(found.select((found.scores > self.threshold) & large_enough(found.boxes)))
        return self._found[-1]

    def write(self, out: Path, format: str) -> None:
        """Write the data set, and the list of its photos in the order to label them, into the empty folder `out`."""
        paths = [found.path for found in self._found]
        features = np.array([each for batch in in_batches(looks, paths, 16) for each in batch])
        order = label_order(np.array(self._doubts), features)
        table = AnnotationTable.from_boxes(
            self.classes,
            [found.size for found in self._found],
            [found.boxes for found in self._found],
            [[self.classes.index(name) for name in found.names] for found in self._found],
            paths,
        )
        with folder_written_aside(out) as folder:
            copies = write_dataset(folder, {None: table}, format)[0][None]
            (folder / ORDER).write_text("".join(f"{copies.paths[index]}\n" for index in order), encoding="utf-8")
