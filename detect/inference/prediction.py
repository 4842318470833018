"""What a Detector returns for an image."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detect.errors import DetectError
from detect.utils.images import ImageSource, as_array, read_image
from detect.utils.pixels import PixelRange

MOST_LABELS = 40


@dataclass(frozen=True, eq=False)
class Prediction:
    """The D objects found in one image, best first."""

    boxes: np.ndarray  # float32 [D, 4] xyxy, in the upright original's pixels
    scores: np.ndarray  # float32 [D]
    labels: np.ndarray  # int64 [D], indices into the detector's classes
    names: list[str]  # [D]
    size: tuple[int, int]  # the upright original's (width, height)
    path: Path | None = None  # None for an image given in memory
    pixel_range: PixelRange = "per_image"  # how the detector read it, if it is deeper than 8 bits
    frame: int | None = None  # its place in the video at `path`, from 0

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, keep: np.ndarray) -> "Prediction":
        """The objects of the [D] mask `keep`."""
        names = [name for name, is_kept in zip(self.names, keep, strict=True) if is_kept]
        return replace(self, boxes=self.boxes[keep], scores=self.scores[keep], labels=self.labels[keep], names=names)

    def draw(self, image: ImageSource | None = None) -> Image.Image:
        """A copy of the image with its boxes and labels. Pixels are not kept, so pass `image` unless it is a file."""
        from detect.utils.drawing import draw_boxes

        source = self.path if image is None and self.frame is None else image
        if source is None:
            raise DetectError("This image was not a file of its own, so pass it again: found.draw(image).")
        if hasattr(source, "permute"):
            source = as_array(source)
        texts = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        if len(texts) > MOST_LABELS:  # they would hide the picture, so each class's colour is named once
            firsts = set(np.unique(self.labels, return_index=True)[1].tolist())
            texts = [text if row in firsts else "" for row, text in enumerate(texts)]
        return draw_boxes(read_image(source, self.pixel_range), self.boxes, texts, self.labels)

    def to_json(self) -> dict[str, Any]:
        columns = zip(self.names, self.labels.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        detections = [
            {"name": name, "label": label, "score": round(score, 6), "box": [round(value, 3) for value in box]}
            for name, label, score, box in columns
        ]
        return {"width": self.size[0], "height": self.size[1], "detections": detections}
