"""An exported model, as a Detector runs it. Nothing here imports torch."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detect.errors import DetectError
from detect.inference.onnx_format import Metadata, with_threshold
from detect.inference.runtimes import RUNTIMES, Run, pick_runtime
from detect.loading.inputs import Prepared
from detect.modeling.suppression import Suppression, to_original
from detect.structures.detections import Detections
from detect.utils.cores import usable_cores

BATCH_SIZE = 8


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


class OnnxModel:
    """Runs an image on all cores, and a batch with an image on each.

    Args:
        content: the bytes of the file.
        name: what to call it in messages.
        runtime: "onnxruntime", "openvino", or "auto" for the first of them that is installed.
    """

    device = "cpu"

    def __init__(self, content: bytes, name: str, runtime: str = "auto") -> None:
        self.runtime, self._content = pick_runtime(runtime), content
        try:
            self._graph = RUNTIMES[self.runtime](content)
        except Exception as error:  # Each runtime raises kinds of its own.
            raise DetectError(
                f"{name} is cut short, damaged or not an ONNX model that {self.runtime} reads."
            ) from error
        self.metadata = stored = Metadata.from_texts(self._graph.metadata, name)
        self.classes, self.resize, self.score_threshold = stored.classes, stored.resize, stored.score_threshold
        self.batch_size, self.tile_side = max(BATCH_SIZE, usable_cores()), stored.typical_side
        self._built_in = stored.score_threshold if stored.nms else 0.0
        self._runs: dict[bool, Run] = {}
        self._threads = ThreadPoolExecutor(usable_cores())

    @staticmethod
    def load(path: str | Path, runtime: str = "auto", overrides: Mapping[str, Any] | None = None) -> "OnnxModel":
        """Read a file. Of the `overrides`, any that the graph has built in is refused."""
        path = Path(path).expanduser()
        if not path.is_file():
            raise DetectError(f"There is no model {path}.")
        model = OnnxModel(path.read_bytes(), str(path), runtime)
        if overrides:
            model._override(overrides)
        return model

    def tune_process(self) -> None:
        cv2.setNumThreads(0)  # Images are handled side by side instead.

    def find(self, batch: list[Prepared], score_threshold: float) -> list[Detections]:
        if score_threshold < self._built_in:  # A higher one only drops rows, since a threshold never moves a box.
            self._graph = RUNTIMES[self.runtime](with_threshold(self._content, score_threshold))
            self._built_in, self._runs = score_threshold, {}
        side_by_side = len(batch) >= usable_cores() > 1
        if side_by_side not in self._runs:
            self._runs[side_by_side] = self._graph.compile(side_by_side)
        run, each = self._runs[side_by_side], self._threads.map if side_by_side else map
        return list(each(lambda image: self._find_one(run, image, score_threshold), batch))

    def _find_one(self, run: Run, image: Prepared, score_threshold: float) -> Detections:
        feed = {"images": image.pixels[None], "contents": np.array([image.content], np.int64)}
        outputs = [output[0] for output in run({name: feed[name] for name in self._graph.inputs})]
        if not self.metadata.nms:
            return self._suppress(outputs[0], outputs[1], image, score_threshold)
        found = Detections(*outputs[:3]).select(outputs[1] > score_threshold)
        return found._replace(boxes=to_original(found.boxes, image.content, image.original))

    def _suppress(self, boxes: np.ndarray, scores: np.ndarray, image: Prepared, score_threshold: float) -> Detections:
        """Every anchor's [A, 4] box and [A, C] scores -> the detections."""
        stored, pairs = self.metadata, scores.ravel()
        suppression = Suppression(score_threshold, stored.nms_iou, stored.max_detections, stored.box_voting)
        passing = np.flatnonzero(pairs > suppression.least_score)
        if len(passing) > stored.candidates:
            passing = passing[np.argpartition(-pairs[passing], stored.candidates)[: stored.candidates]]
        anchors, labels = np.divmod(passing, scores.shape[1])
        return suppression(Detections(boxes[anchors], pairs[passing], labels), image.content, image.original)

    def _override(self, overrides: Mapping[str, Any]) -> None:
        from detect.config import dotted_keys, load_config  # Most predictions need no config, which is slow to import.

        keys, config = dotted_keys(overrides), load_config(overrides=overrides)
        if config.device not in ("auto", "cpu"):
            raise DetectError(f"An exported model runs on the CPU here, not on {config.device}. Use the checkpoint.")
        for key in keys.keys() - {"device", "eval.batch_size", "eval.score_threshold"}:
            raise DetectError(f"{key} is built into an exported model. Give it to `detect export` instead.")
        if "eval.batch_size" in keys and config.eval.batch_size:
            self.batch_size = config.eval.batch_size
        if "eval.score_threshold" in keys:
            self.score_threshold = config.eval.score_threshold
