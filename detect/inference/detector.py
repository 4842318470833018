"""A trained network, ready to find objects in images."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from detect.build import build_postprocess
from detect.config import Overrides, dotted_keys
from detect.device import pick_device, precision
from detect.errors import DetectError
from detect.images import ImageSource, list_images, read_image
from detect.inference.fold import fold_batch_norm
from detect.inference.inputs import Prepared, in_batches, prepare, stack
from detect.inference.restore import restore
from detect.inference.tiles import merge_tiles, tile_windows
from detect.modeling.network import Network
from detect.modeling.postprocess import Found, Postprocess
from detect.pixels import PixelRange

DEFAULT_THRESHOLD = 0.5  # for weights that were never validated here
SMALLEST_TILE = 32
MOST_LABELS = 40

Loaded = TypeVar("Loaded")
Source = Path | np.ndarray
OnError = Callable[[DetectError], None]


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

    def __len__(self) -> int:
        return len(self.scores)

    def draw(self, image: ImageSource | None = None) -> Image.Image:
        """A copy of the image with its boxes and labels. Pixels are not kept, so pass `image` unless it is a file."""
        from detect.drawing import draw_boxes

        source = self.path if image is None else image
        if source is None:
            raise DetectError("This image was not a file, so pass it again: found.draw(image).")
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


class Detector:
    """Finds objects with the resize, the float32 network and the postprocess that scoring uses."""

    def __init__(self, network: Network, postprocess: Postprocess, batch_size: int = 8) -> None:
        self.network, self.postprocess, self.batch_size = network.eval(), postprocess, batch_size

    @staticmethod
    def load(
        checkpoint: str | Path, device: str | torch.device = "auto", overrides: Overrides | None = None
    ) -> "Detector":
        """Read a checkpoint; nothing is fetched. `overrides` may set keys such as data.image_size or eval.nms_iou."""
        overrides = dotted_keys(overrides)
        stored, config, network = restore(checkpoint, {"device": str(device), **overrides})
        place = pick_device(config.device)
        blank = torch.zeros(1, config.data.size[1], config.data.size[0], 3).permute(0, 3, 1, 2)
        fold_batch_norm(
            network, lambda: [level.clone() for level in network.backbone(blank)]
        )  # the neck reads them too
        postprocess = build_postprocess(config)
        if "eval.score_threshold" not in overrides:
            threshold = DEFAULT_THRESHOLD if stored.score_threshold is None else stored.score_threshold
            postprocess = replace(postprocess, score_threshold=threshold)
        return Detector(network.to(place).requires_grad_(False), postprocess, config.eval.batch_size)

    @property
    def classes(self) -> list[str]:
        return list(self.network.scheme.classes)

    @property
    def device(self) -> torch.device:
        return self.network.anchors.device

    @property
    def pixel_range(self) -> PixelRange:
        """How images deeper than 8 bits are scaled: as those that it was trained on were."""
        return self.postprocess.resize.pixel_range

    @property
    def score_threshold(self) -> float:
        """The default threshold: the one with the best F1 on the run's validation images."""
        return self.postprocess.score_threshold

    def __call__(
        self, image: ImageSource, score_threshold: float | None = None, *, tile: bool | int = False
    ) -> Prediction:
        """`predict` for exactly one image."""
        return next(self._start(iter([_take(image, self.pixel_range)]), score_threshold, None, tile, None))

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        score_threshold: float | None = None,
        *,
        batch_size: int | None = None,
        tile: bool | int = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each path, PIL image or RGB array, in order. A folder stands for the images in it.

        Only a few batches are read ahead, so `images` may be endless. With `tile`, overlapping tiles are searched as
        well as the whole image: of the input's size if it is True, or else with that many pixels on their longer side.
        A file that cannot be read raises DetectError; or, given `on_error`, is passed to that and skipped.
        """
        return self._start(_sources(images, self.pixel_range), score_threshold, batch_size, tile, on_error)

    def postprocess_at(self, score_threshold: float | None) -> Postprocess:
        """The postprocess under another threshold, or under the default one for None."""
        if score_threshold is None:
            return self.postprocess
        if not 0 <= score_threshold <= 1:
            raise DetectError(f"The score threshold must be from 0 to 1, not {score_threshold}.")
        return replace(self.postprocess, score_threshold=score_threshold)

    def _start(
        self, sources: Iterator[Source], threshold: float | None, batch: int | None, tile: int, on_error: OnError | None
    ) -> Iterator[Prediction]:
        """Not a generator itself, so that a bad argument is refused at the call."""
        postprocess, batch = self.postprocess_at(threshold), self.batch_size if batch is None else batch
        if batch < 1:
            raise DetectError(f"The batch size must be at least 1, not {batch}.")
        if tile is False:
            return self._whole(sources, postprocess, batch, on_error)
        if tile is not True and tile < SMALLEST_TILE:
            raise DetectError(f"A tile must be at least {SMALLEST_TILE} pixels, not {tile}.")
        scale = 1 if tile is True else tile / max(self.network.size)
        width, height = (max(2, round(side * scale)) for side in self.network.size)
        return self._tiled(sources, postprocess, batch, on_error, (width, height))

    def _whole(
        self, sources: Iterator[Source], postprocess: Postprocess, batch_size: int, on_error: OnError | None
    ) -> Iterator[Prediction]:
        for batch in _load(lambda source: prepare(source, postprocess.resize), sources, batch_size, on_error):
            found = self._find([image for _, image in batch], postprocess)
            for (path, image), each in zip(batch, found, strict=True):
                yield self._prediction(each, image.size, path)

    def _tiled(
        self,
        sources: Iterator[Source],
        postprocess: Postprocess,
        batch_size: int,
        on_error: OnError | None,
        tile: tuple[int, int],
    ) -> Iterator[Prediction]:
        for ((path, pixels),) in _load(lambda source: read_image(source, self.pixel_range), sources, 1, on_error):
            size = pixels.shape[1], pixels.shape[0]
            windows = tile_windows(size, tile)
            crops = (pixels[top:bottom, left:right] for left, top, right, bottom in windows)
            batches = in_batches(lambda crop: prepare(crop, postprocess.resize), crops, batch_size)
            parts = [found for batch in batches for found in self._find(batch, postprocess)]
            yield self._prediction(merge_tiles(windows, parts), size, path)

    @torch.inference_mode()
    def _find(self, batch: list[Prepared], postprocess: Postprocess) -> list[Found]:
        with precision(self.device):
            logits, deltas = self.network(stack(batch, self.device))
        return postprocess(self.network, logits, deltas, [image.size for image in batch])

    def _prediction(self, found: Found, size: tuple[int, int], path: Path | None) -> Prediction:
        # Copies, since small tensors that outlive a batch keep the allocator from reusing the large ones' room.
        boxes, scores, labels = (column.numpy().copy() for column in found)
        names = [self.network.scheme.classes[label] for label in labels]
        return Prediction(boxes, scores, labels, names, size, path, self.pixel_range)


def _sources(images: Any, pixel_range: PixelRange) -> Iterator[Source]:
    single = isinstance(images, str | bytes | torch.Tensor) or not isinstance(images, Iterable)
    for image in [images] if single or (isinstance(images, np.ndarray) and images.ndim != 4) else images:
        source = _take(image, pixel_range)
        yield from list_images(source) if isinstance(source, Path) and source.is_dir() else [source]


def _take(image: Any, pixel_range: PixelRange) -> Source:
    """Images are read ahead on other threads, by when the caller may have closed this one or reused its buffer."""
    if isinstance(image, str | os.PathLike):
        return Path(os.path.expanduser(image))  # noqa: PTH111 (pathlib's raises on a file named "~x.jpg")
    if isinstance(image, Image.Image):
        return read_image(image, pixel_range)
    if isinstance(image, np.ndarray):
        return image.copy()
    raise DetectError(
        f"An image is a path, a PIL image or an RGB array of [height, width, 3], not {type(image).__name__}."
    )


def _load(
    read: Callable[[Source], Loaded], sources: Iterator[Source], batch_size: int, on_error: OnError | None
) -> Iterator[list[tuple[Path | None, Loaded]]]:
    """Batches of (path, `read(source)`), without what could not be read. None is empty."""

    def attempt(source: Source) -> tuple[Path | None, Loaded] | DetectError:
        try:
            return source if isinstance(source, Path) else None, read(source)
        except DetectError as error:
            return error

    for batch in in_batches(attempt, sources, batch_size):
        for error in batch:
            if isinstance(error, DetectError):
                if on_error is None:
                    raise error
                on_error(error)
        if loaded := [item for item in batch if not isinstance(item, DetectError)]:
            yield loaded
