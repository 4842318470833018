"""A trained model, ready to find objects in images."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from detect.errors import DetectError
from detect.inference.onnx_model import OnnxModel, is_onnx
from detect.inference.prediction import Prediction
from detect.inference.sources import OnError, Source, load_batches, single_source, sources_in
from detect.inference.tiles import merge_tiles, tile_windows
from detect.loading.inputs import Prepared, in_batches, prepare
from detect.loading.resize import Resize
from detect.structures.detections import Detections
from detect.user_parts import UserParts
from detect.utils.images import read_image
from detect.utils.pixels import PixelRange

SMALLEST_TILE = 32


class Model(Protocol):
    """What a checkpoint and an exported model have in common."""

    classes: list[str]
    device: Any
    resize: Resize
    score_threshold: float
    batch_size: int
    tile_side: int | None  # the longer side of a typical training image

    def find(self, batch: list[Prepared], score_threshold: float) -> list[Detections]:
        """Each image's detections, as arrays, in the pixels of its original."""

    def tune_process(self) -> None:
        """Set what is process-wide for this model's speed. Only the commands call it."""


class Detector:
    """Finds objects with the resize, the network and the postprocess that scoring uses. See `load`."""

    def __init__(self, model: Model) -> None:
        self.model, self.resize = model, model.resize

    @staticmethod
    def load(
        checkpoint: str | Path,
        device: Any = "auto",
        overrides: Mapping[str, Any] | None = None,
        *,
        runtime: str = "auto",
        backbone: Any = None,
        branches: Mapping[str, Any] | None = None,
    ) -> "Detector":
        """Read a checkpoint or an exported model. Nothing is fetched, and no code in the file is run.

        Args:
            checkpoint: a best.pt or a last.pt; or an .onnx file, which is run without torch.
            device: "cpu", "cuda", "cuda:N", "mps", or "auto" for the best that is there.
            overrides: config keys to change, such as data.image_size or eval.nms_iou.
            runtime: for an .onnx file: "onnxruntime", "openvino", or "auto" for the fastest that is installed.
            backbone, branches: modules like those that `detect.train` was given. Their weights come from the file.
        """
        if is_onnx(checkpoint):
            on_device = {} if str(device) in ("auto", "cpu") else {"device": str(device)}
            return Detector(OnnxModel.load(checkpoint, runtime, {**on_device, **(overrides or {})}))
        refuse_runtime(runtime)
        from detect.inference.torch_model import TorchModel

        return Detector(TorchModel(checkpoint, str(device), overrides, UserParts(backbone=backbone, branches=branches)))

    @property
    def classes(self) -> list[str]:
        return list(self.model.classes)

    @property
    def device(self) -> Any:
        """A torch.device; or "cpu" for an exported model."""
        return self.model.device

    @property
    def pixel_range(self) -> PixelRange:
        """How images deeper than 8 bits are scaled: as those that it was trained on were."""
        return self.resize.pixel_range

    @property
    def score_threshold(self) -> float:
        """The default threshold: the one with the best F1 on the run's validation images."""
        return self.model.score_threshold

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

    def threshold_for(self, score_threshold: float | None) -> float:
        """A threshold once it has been checked, or the default one for None."""
        return self.score_threshold if score_threshold is None else checked_threshold(score_threshold)

    def _start(
        self, sources: Iterator[Source], threshold: float | None, batch: int | None, tile: int, on_error: OnError | None
    ) -> Iterator[Prediction]:
        """Not a generator itself, so that a bad argument is refused at the call."""
        threshold, batch = self.threshold_for(threshold), self.model.batch_size if batch is None else batch
        if batch < 1:
            raise DetectError(f"The batch size must be at least 1, not {batch}.")
        if tile is False:
            return self._whole(sources, threshold, batch, on_error)
        if tile is not True and tile < SMALLEST_TILE:
            raise DetectError(f"A tile must be at least {SMALLEST_TILE} pixels, not {tile}.")
        scale = ((self.model.tile_side or max(self.resize.size)) if tile is True else tile) / max(self.resize.size)
        width, height = (max(2, round(side * scale)) for side in self.resize.size)
        return self._tiled(sources, threshold, batch, on_error, (width, height))

    def _whole(
        self, sources: Iterator[Source], threshold: float, batch_size: int, on_error: OnError | None
    ) -> Iterator[Prediction]:
        for batch in load_batches(lambda image: prepare(image, self.resize), sources, batch_size, on_error):
            found = self.model.find([image for _, image in batch], threshold)
            for (source, image), each in zip(batch, found, strict=True):
                yield self._prediction(each, image.original, source)

    def _tiled(
        self,
        sources: Iterator[Source],
        threshold: float,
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
            parts = [found for batch in batches for found in self.model.find(batch, threshold)]
            yield self._prediction(merge_tiles(windows, parts), size, source)

    def _prediction(self, found: Detections, size: tuple[int, int], source: Source) -> Prediction:
        boxes, scores, labels = found
        names = [self.model.classes[label] for label in labels]
        return Prediction(boxes, scores, labels, names, size, source.path, self.pixel_range, source.frame)


def checked_threshold(score_threshold: float) -> float:
    if not 0 <= score_threshold <= 1:
        raise DetectError(f"The score threshold must be from 0 to 1, not {score_threshold}.")
    return score_threshold


def refuse_runtime(runtime: str) -> None:
    """For a job that runs no exported model."""
    if runtime != "auto":
        raise DetectError(f"The runtime {runtime} is for an .onnx file, which `detect export` writes.")
