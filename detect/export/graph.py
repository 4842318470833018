"""A detector as an ONNX graph: uint8 pixels in, boxes out. docs/export.md lists its inputs and outputs."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import onnx
import onnxscript
import torch
import torch.nn.functional as F
from onnxscript.function_libs.torch_lib.ops.nn import aten_gelu
from torch import Tensor, nn

from detect.errors import DetectError
from detect.inference.onnx_format import THRESHOLD
from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess, take
from detect.modeling.voting import vote_in_batch
from detect.structures.anchors import Anchors
from detect.structures.detections import Detections
from detect.structures.scan import Scan

OPSET = 18
_OPEN_SIZE = 768, 1024  # the (height, width) that a graph for any size is traced at


@torch.library.custom_op("detect::survivors", mutates_args=())
def _survivors(boxes: Tensor, scores: Tensor, iou: float, most: int) -> Tensor:
    """Boxes [B, N, 4] and scores [B, C, N] -> the scores [B, N] that NMS keeps, and 0 for the rest."""
    raise NotImplementedError("this stands in for ONNX's NonMaxSuppression while the graph is traced")


@_survivors.register_fake
def _(boxes: Tensor, scores: Tensor, iou: float, most: int) -> Tensor:
    return scores.new_empty(boxes.shape[:2])


def _survivors_in_onnx(boxes: Any, scores: Any, iou: float, most: int) -> Any:
    op: Any = onnxscript.opset18
    limits = op.Constant(value_ints=[most]), op.Constant(value_floats=[iou]), op.Constant(value_floats=[0.0])
    kept = op.NonMaxSuppression(boxes, scores, *limits)  # [K, 3]: image, class, box
    places = op.Gather(kept, op.Constant(value_ints=[0, 2]), axis=1)
    zeros = op.ConstantOfShape(op.Shape(boxes, end=2))
    return op.ScatterND(zeros, places, op.GatherND(scores, kept))


def _gelu_in_onnx(self: Any, approximate: str = "none") -> Any:
    """GELU in the order that runtimes know it by. torch's own order makes OpenCV crash."""
    op: Any = onnxscript.opset18
    if approximate != "none":
        return aten_gelu(self, approximate)
    root_2, one, half = (op.Constant(value_float=value) for value in (math.sqrt(2), 1.0, 0.5))
    return op.Mul(op.Mul(self, op.Add(op.Erf(op.Div(self, root_2)), one)), half)


_TRANSLATIONS: Any = {
    torch.ops.detect.survivors.default: _survivors_in_onnx,
    torch.ops.aten.gelu.default: _gelu_in_onnx,
}


class DenseGraph(nn.Module):
    """uint8 RGB [B, H, W, 3] -> every anchor's box [B, A, 4], not clipped, and scores [B, A, C]."""

    outputs: tuple[str, ...] = ("boxes", "scores")

    def __init__(self, network: Network, postprocess: Postprocess, any_size: bool = False) -> None:
        super().__init__()
        self.network, self.postprocess = network, postprocess
        self.anchors = {} if any_size else {size: network.anchors(size) for size in network.view_sizes(network.size)}

    def raw(self, images: Tensor) -> Scan:
        """`Network.scan`, in a form that can be traced."""
        images = images.float().permute(0, 3, 1, 2)
        plain = self._look(images)
        return self.network.tta(self._look, images, plain) if self.network.tta else plain

    def _look(self, images: Tensor) -> Scan:
        maps, size = self.network.levels(images), (images.shape[3], images.shape[2])
        outputs, grids = self.network.heads(maps), [(level.shape[3], level.shape[2]) for level in maps]
        anchors = self.anchors[size] if self.anchors else self.network.anchor_generator(size, grids)
        return Scan(self.network.scores(outputs), outputs["deltas"], anchors)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        scores, deltas, anchors = self.raw(images)
        return self.postprocess.decode_boxes(deltas, anchors.boxes), scores


class NmsGraph(DenseGraph):
    """The same images -> boxes [B, D, 4], scores [B, D], labels [B, D] and counts [B]. Rows past a count are filler.

    A padded image's `contents` [B, 2] is the (width, height) of its own part, which boxes are clipped to before NMS.
    """

    outputs = ("boxes", "scores", "labels", "counts")

    def forward(  # type: ignore[override]
        self, images: Tensor, score_threshold: Tensor, contents: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        settings = self.postprocess
        boxes, scores, labels = self._candidates(*self.raw(images), score_threshold)
        limits = boxes.new_tensor([self.network.size]) if contents is None else contents.float()
        limits = torch.cat([limits, limits], 1)[:, None]
        boxes = torch.minimum(boxes.clamp(min=0), limits)
        has_area = (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        voters = Detections(boxes, torch.where(has_area, scores, 0.0), labels)
        valid = has_area & (scores > score_threshold)
        classes = torch.arange(len(self.network.scheme.classes))[:, None]
        by_class = torch.where(valid[:, None] & (labels[:, None] == classes), scores[:, None], 0.0)
        survivors = _survivors(boxes, by_class, settings.nms_iou, settings.max_detections)
        # Filler makes up the number where there are too few candidates.
        scores, best = F.pad(survivors, (0, settings.max_detections)).topk(settings.max_detections)
        real = scores > 0
        best = torch.where(real, best, 0)
        kept = Detections(take(boxes, best), scores, labels.gather(1, best))
        boxes = torch.minimum(vote_in_batch(kept, voters), limits) if settings.voting else kept.boxes
        return torch.where(real[..., None], boxes, 0.0), scores, torch.where(real, kept.labels, -1), real.long().sum(1)

    def _candidates(self, scores: Tensor, deltas: Tensor, anchors: Anchors, score_threshold: Tensor) -> Detections:
        """Each level's best anchor-class pairs, [B, N], among which are all that `Postprocess` takes.

        N follows the number of pairs that matter, which is usually small, so that little is decoded and compared.
        """
        least_score = replace(self.postprocess.suppression, score_threshold=score_threshold).least_score  # type: ignore[arg-type]
        passing = (scores > least_score).flatten(1).sum(1).max().clamp(1, self.postprocess.level_candidates)
        classes, pairs, start = scores.shape[2], [], 0
        for level in scores.split(anchors.level_sizes, 1):
            count: Any = passing.clamp(max=level.shape[1] * classes).item()
            torch._check(count >= 1)
            torch._check(count <= level.shape[1] * classes)
            pairs.append(level.flatten(1).topk(count).indices + start * classes)
            start += level.shape[1]
        chosen = torch.cat(pairs, 1)
        rows = chosen // classes
        boxes = self.postprocess.decode_boxes(take(deltas, rows), anchors.boxes[rows])
        return Detections(boxes, scores.flatten(1).gather(1, chosen), chosen - rows * classes)


def trace(network: Network, postprocess: Postprocess, nms: bool, padded: bool, any_size: bool) -> onnx.ModelProto:
    """The graph, for any batch size; and, with `any_size`, for any height and width."""
    width, height = network.size
    inputs = {"images": torch.zeros(2, height, width, 3, dtype=torch.uint8)}  # a batch of 1 would be taken as fixed
    shapes: list[Any] = [{0: "batch", 1: "height", 2: "width"} if any_size else {0: "batch"}]
    if any_size:  # A level of one cell would be taken as fixed too.
        inputs["images"] = torch.zeros(2, *_OPEN_SIZE, 3, dtype=torch.uint8)
    if nms:
        inputs[THRESHOLD] = torch.tensor(0.5)
        shapes.append(None)
    if nms and padded:
        inputs["contents"] = torch.tensor([network.size] * 2)
        shapes.append({0: "batch"})
    graph = (NmsGraph if nms else DenseGraph)(network, postprocess, any_size).eval()
    try:
        with quietly():
            program = torch.onnx.export(
                graph,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=graph.outputs,
                dynamic_shapes=shapes,
                custom_translation_table=_TRANSLATIONS,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise DetectError(f"torch cannot export this checkpoint's network: {reason}") from error
    assert program is not None
    return _finished(program.model_proto, postprocess.score_threshold)


def _finished(model: onnx.ModelProto, threshold: float) -> onnx.ModelProto:
    graph = model.graph
    # The exporter's notes hold stack traces, and so the paths of the machine that it ran on.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    # The threshold was traced as an input, so that it stays one constant that can be changed later.
    for value in [value for value in graph.input if value.name == THRESHOLD]:
        graph.input.remove(value)
        graph.initializer.append(onnx.helper.make_tensor(THRESHOLD, onnx.TensorProto.FLOAT, [], [threshold]))
    return model


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser warn of their own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
