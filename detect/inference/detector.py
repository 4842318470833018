"""A trained network, ready to find objects in images."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from detect.build import build_postprocess, build_resize
from detect.config import Overrides, dotted_keys
from detect.device import pick_device, precision
from detect.errors import DetectError
from detect.inference.fold import fold_batch_norm
from detect.inference.prediction import Prediction
from detect.inference.restore import restore
from detect.inference.sources import OnError, Source, load_batches, single_source, sources_in
from detect.inference.tiles import merge_tiles, tile_windows
from detect.loading.inputs import Prepared, by_size, in_batches, prepare, stack
from detect.loading.resize import Resize
from detect.modeling.branch import Branch
from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess
from detect.structures.detections import Detections
from detect.user_parts import UserParts
from detect.utils.images import read_image
from detect.utils.pixels import PixelRange

DEFAULT_THRESHOLD = 0.5  # for weights that were never validated here
SMALLEST_TILE = 32


class Detector:
    """Finds objects with the resize, the float32 network and the postprocess that scoring uses. See `load`."""

    def __init__(
        self,
        network: Network,
        resize: Resize,
        postprocess: Postprocess,
        batch_size: int = 8,
        tile_side: int | None = None,
    ) -> None:
        self.network, self.resize, self.postprocess, self.batch_size = network.eval(), resize, postprocess, batch_size
        self.tile_side = tile_side or max(resize.size)

    @staticmethod
    def load(
        checkpoint: str | Path,
        device: str | torch.device = "auto",
        overrides: Overrides | None = None,
        *,
        backbone: nn.Module | None = None,
        branches: Mapping[str, Branch] | None = None,
    ) -> "Detector":
        """Read a checkpoint. Nothing is fetched, and no code in the file is run.

        Args:
            checkpoint: a best.pt or a last.pt.
            device: "cpu", "cuda", "cuda:N", "mps", or "auto" for the best that is there.
            overrides: config keys to change, such as data.image_size or eval.nms_iou.
            backbone, branches: modules like those that `detect.train` was given. Their weights come from the file.
        """
        overrides, parts = dotted_keys(overrides), UserParts(backbone=backbone, branches=branches)
        stored, config, network = restore(checkpoint, {"device": str(device), **overrides}, parts)
        place = pick_device(config.device)
        blank = torch.zeros(1, network.size[1], network.size[0], 3).permute(0, 3, 1, 2)
        # Copying the maps counts as reading them, as the neck does.
        fold_batch_norm(network, lambda: [level.clone() for level in network.backbone(blank)])
        postprocess = build_postprocess(config, network)
        if "eval.score_threshold" not in overrides:
            threshold = DEFAULT_THRESHOLD if stored.score_threshold is None else stored.score_threshold
            postprocess = replace(postprocess, score_threshold=threshold)
        network = network.to(place).requires_grad_(False)
        return Detector(network, build_resize(config), postprocess, config.eval.batch_size, config.data.typical_side)

    @property
    def classes(self) -> list[str]:
        return list(self.network.scheme.classes)

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def pixel_range(self) -> PixelRange:
        """How images deeper than 8 bits are scaled: as those that it was trained on were."""
        return self.resize.pixel_range

    @property
    def score_threshold(self) -> float:
        """The default threshold: the one with the best F1 on the run's validation images."""
        return self.postprocess.score_threshold

    def __call__(self, image: Any, score_threshold: float | None = None, *, tile: bool | int = False) -> Prediction:
        """`predict` for exactly one image."""
        return next(self._start(iter([single_source(image, self.pixel_range)]), score_threshold, None, tile, None))

    def predict(
        self,
        images: Any | Iterable[Any],
        score_threshold: float | None = None,
        *,
        batch_size: int | None = None,
        tile: bool | int = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each image, in order.

        An image is a path, a PIL image, an RGB [H, W, 3] array, or a [3, H, W] tensor of uint8 or of floats in 0..1.
        A folder stands for the images in it, a video file for its frames, and a 4-D array or tensor for its batch.
        Only a few batches are read ahead, so `images` may be endless. With `tile`, overlapping tiles are searched as
        well as the whole image: of a training image's size if it is True, or else with that longer side in pixels.
        A file that cannot be read raises DetectError; or, given `on_error`, is passed to that and skipped.
        """
        return self._start(sources_in(images, self.pixel_range), score_threshold, batch_size, tile, on_error)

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
        scale = (self.tile_side if tile is True else tile) / max(self.resize.size)
        width, height = (max(2, round(side * scale)) for side in self.resize.size)
        return self._tiled(sources, postprocess, batch, on_error, (width, height))

    def _whole(
        self, sources: Iterator[Source], postprocess: Postprocess, batch_size: int, on_error: OnError | None
    ) -> Iterator[Prediction]:
        for batch in load_batches(lambda image: prepare(image, self.resize), sources, batch_size, on_error):
            found = self._find([image for _, image in batch], postprocess)
            for (source, image), each in zip(batch, found, strict=True):
                yield self._prediction(each, image.original, source)

    def _tiled(
        self,
        sources: Iterator[Source],
        postprocess: Postprocess,
        batch_size: int,
        on_error: OnError | None,
        tile: tuple[int, int],
    ) -> Iterator[Prediction]:
        for ((source, pixels),) in load_batches(
            lambda image: read_image(image, self.pixel_range), sources, 1, on_error
        ):
            size = pixels.shape[1], pixels.shape[0]
            windows = tile_windows(size, tile)
            crops = (pixels[top:bottom, left:right] for left, top, right, bottom in windows)
            batches = in_batches(lambda crop: prepare(crop, self.resize), crops, batch_size)
            parts = [found for batch in batches for found in self._find(batch, postprocess)]
            yield self._prediction(merge_tiles(windows, parts), size, source)

    @torch.inference_mode()
    def _find(self, batch: list[Prepared], postprocess: Postprocess) -> list[Detections]:
        network = self.network
        found: dict[int, Detections] = {}
        for size, places in by_size(batch).items():
            images = [batch[place] for place in places]
            with precision(self.device):
                outputs = network(stack(images, self.device))
            contents, originals = [image.content for image in images], [image.original for image in images]
            results = postprocess(
                network.scores(outputs), outputs["deltas"], network.anchors(size), contents, originals
            )
            found.update(zip(places, results, strict=True))
        return [found[place] for place in range(len(batch))]

    def _prediction(self, found: Detections, size: tuple[int, int], source: Source) -> Prediction:
        # Copies, since small tensors that outlive a batch keep the allocator from reusing the large ones' room.
        boxes, scores, labels = (column.numpy().copy() for column in found)
        names = [self.network.scheme.classes[label] for label in labels]
        return Prediction(boxes, scores, labels, names, size, source.path, self.pixel_range, source.frame)
