"""Checking an exported model against torch, with onnxruntime."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

from detect.errors import DetectError
from detect.export.graph import DenseGraph
from detect.inference.runtimes import OnnxRuntime
from detect.loading.resize import STRIDE
from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess
from detect.structures.detections import Detections

SCORE_TOLERANCE = 1e-3
BOX_TOLERANCE = 1e-4  # of the box's largest coordinate or the input's side, since float32's error grows with them
_NEAR_TIES = 0.1  # the share of rows that may differ, since a near tie may fall either way in NMS


class Agreement(NamedTuple):
    boxes: int  # how many were compared
    box_error: float  # the greatest, in input pixels
    score_error: float

    def join(self, other: "Agreement") -> "Agreement":
        return Agreement(self.boxes + other.boxes, *np.maximum(self[1:], other[1:]).tolist())


@torch.inference_mode()
def check(model: bytes, network: Network, postprocess: Postprocess, any_size: bool = False) -> Agreement:
    """Run `model` on a blank image and on a batch of three busy ones. Raises DetectError if torch disagrees.

    A model for `any_size` is also given a busy strip, one cell high.
    """
    runtime, agreement = OnnxRuntime(model), Agreement(0, 0.0, 0.0)
    run, pictures = runtime.compile(side_by_side=False), _pictures(network.size)
    strips = [(np.ascontiguousarray(pictures[1:2, :STRIDE]), False)] if any_size else []
    for images, is_blank in [(pictures[:1], True), (pictures[1:], False), *strips]:
        sizes = [(images.shape[2], images.shape[1])] * len(images)
        feed = {"images": images, "contents": np.array(sizes, np.int64)}
        outputs = run({name: feed[name] for name in runtime.inputs})
        class_scores, deltas, anchors = DenseGraph(network, postprocess, any_size).raw(torch.from_numpy(images))
        if len(outputs) == len(DenseGraph.outputs):
            boxes = postprocess.decode_boxes(deltas, anchors.boxes).numpy()
            agreement = agreement.join(_compare(outputs[0], boxes, outputs[1], class_scores.numpy(), network.size))
            continue
        wanted = postprocess.as_arrays(class_scores, deltas, anchors, sizes, sizes)
        for found, (boxes, scores, labels, count) in zip(wanted, zip(*outputs, strict=True), strict=True):
            ranked = np.pad(found.scores, (0, len(scores) - len(found.scores)))
            is_close = np.isclose(scores, ranked, rtol=SCORE_TOLERANCE, atol=1e-6)
            if is_blank:  # Whole rows of anchors tie there, so NMS may keep any of them. Only the best score is sure.
                _require(is_close[0])
                continue
            spare = _NEAR_TIES * len(scores)
            _require((~is_close).sum() <= spare)
            if count and len(found.scores):
                own = boxes[:count], scores[:count], labels[:count]
                agreement = agreement.join(_match(*own, found, network.size, spare))
    return agreement


def _match(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, found: Detections, size: tuple[int, int], spare: float
) -> Agreement:
    """Compare each of the model's [D] detections with torch's nearest. At most `spare` of them may have none."""
    true_boxes, true_scores, true_labels = found
    errors = np.where(labels[:, None] == true_labels, np.abs(boxes[:, None] - true_boxes).max(-1), np.inf)
    matched = errors.min(1) <= BOX_TOLERANCE * max(size)
    _require((~matched).sum() <= spare)
    nearest = errors.argmin(1)[matched]
    return _compare(boxes[matched], true_boxes[nearest], scores[matched], true_scores[nearest], size)


def _require(agrees: bool) -> None:
    if not agrees:
        raise DetectError("The exported model keeps other detections than torch does, so it was not written.")


def _compare(
    boxes: np.ndarray, true_boxes: np.ndarray, scores: np.ndarray, true_scores: np.ndarray, size: tuple[int, int]
) -> Agreement:
    box_errors, score_error = np.abs(boxes - true_boxes).max(-1), float(np.abs(scores - true_scores).max(initial=0))
    allowed = BOX_TOLERANCE * np.abs(true_boxes).max(-1).clip(min=max(size))
    if not ((box_errors <= allowed).all() and score_error <= SCORE_TOLERANCE):  # NaN fails too
        raise DetectError(
            f"The exported model differs from torch by up to {box_errors.max():.2g} pixels and {score_error:.2g} in "
            "score, so it was not written."
        )
    return Agreement(box_errors.size, float(box_errors.max(initial=0)), score_error)


def _pictures(size: tuple[int, int]) -> np.ndarray:
    """uint8 [4, H, W, 3]: plain grey, then three of discs on a mottled ground."""
    random = np.random.default_rng(0)
    pictures = [Image.new("RGB", size, "grey")]
    for _ in range(3):
        pictures.append(Image.fromarray(random.integers(0, 128, (16, 16, 3), np.uint8)).resize(size))
        for x, y, radius in random.uniform((0, 0, 0.05), (1, 1, 0.2), (6, 3)) * (*size, min(size)):
            fill = tuple(random.integers(128, 256, 3).tolist())
            ImageDraw.Draw(pictures[-1]).ellipse((x - radius, y - radius, x + radius, y + radius), fill)
    return np.stack([np.asarray(picture) for picture in pictures])
