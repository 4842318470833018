"""A detector as an ONNX graph: uint8 pixels in, boxes out. docs/export.md lists its inputs and outputs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnxscript
import torch
from torch import Tensor, nn

from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess
from detect.modeling.voting import vote
from detect.structures.anchors import Anchors
from detect.structures.detections import Detections

OPSET = 18
THRESHOLD = "score_threshold"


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


class DenseGraph(nn.Module):
    """uint8 RGB [B, H, W, 3] -> every anchor's box [B, A, 4], not clipped, and scores [B, A, C]."""

    outputs: tuple[str, ...] = ("boxes", "scores")
    anchors: Tensor

    def __init__(self, network: Network, postprocess: Postprocess) -> None:
        super().__init__()
        self.network, self.postprocess = network, postprocess
        anchors, self.level_sizes = network.anchors()
        self.register_buffer("anchors", anchors, persistent=False)

    def raw(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The [B, A, C] scores and the [B, A, K] box outputs."""
        outputs = self.network(images.float().permute(0, 3, 1, 2))
        return self.network.scores(outputs), outputs["deltas"]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        scores, deltas = self.raw(images)
        return self.postprocess.decode_boxes(deltas, self.anchors), scores


class NmsGraph(DenseGraph):
    """The same images -> boxes [B, D, 4], scores [B, D], labels [B, D] and counts [B]. Rows past a count are filler.

    A padded image's `contents` [B, 2] is the (width, height) of its own part, which boxes are clipped to before NMS.
    """

    outputs = ("boxes", "scores", "labels", "counts")

    def forward(  # type: ignore[override]
        self, images: Tensor, score_threshold: Tensor, contents: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        settings = self.postprocess
        boxes, scores, labels = settings.candidates(
            *self.raw(images), Anchors(self.anchors, self.level_sizes), fixed_size=True
        )
        limits = boxes.new_tensor([self.network.size]) if contents is None else contents.float()
        boxes = torch.minimum(boxes.clamp(min=0), torch.cat([limits, limits], 1)[:, None])
        has_area = (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        voters = Detections(boxes, torch.where(has_area, scores, 0.0), labels)
        valid = has_area & (scores > score_threshold)
        classes = torch.arange(len(self.network.scheme.classes))[:, None]
        by_class = torch.where(valid[:, None] & (labels[:, None] == classes), scores[:, None], 0.0)
        scores = _survivors(boxes, by_class, settings.nms_iou, settings.max_detections)
        scores, best = scores.topk(min(settings.max_detections, scores.shape[1]))
        kept = Detections(boxes.gather(1, best[..., None].expand(-1, -1, 4)), scores, labels.gather(1, best))
        boxes, real = vote(kept, voters) if settings.voting else kept.boxes, scores > 0
        return torch.where(real[..., None], boxes, 0.0), scores, torch.where(real, kept.labels, -1), real.long().sum(1)


def trace(network: Network, postprocess: Postprocess, nms: bool, padded: bool) -> onnx.ModelProto:
    """The graph, for any batch size. With `nms` its threshold is still an input: see `with_threshold`."""
    width, height = network.size
    inputs = {"images": torch.zeros(2, height, width, 3, dtype=torch.uint8)}  # a batch of 1 would be taken as fixed
    if nms:
        inputs[THRESHOLD] = torch.tensor(0.5)
    if nms and padded:
        inputs["contents"] = torch.tensor([network.size] * 2)
    graph = (NmsGraph if nms else DenseGraph)(network, postprocess).eval()
    with _quietly():
        program = torch.onnx.export(
            graph,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=graph.outputs,
            dynamic_shapes=[{0: "batch"} if value.ndim else None for value in inputs.values()],
            custom_translation_table={torch.ops.detect.survivors.default: _survivors_in_onnx},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, and so the paths of the machine that it ran on.
    parts = model.graph
    for part in (parts, *parts.node, *parts.input, *parts.output, *parts.value_info, *parts.initializer):
        part.ClearField("metadata_props")
    return model


def with_threshold(traced: onnx.ModelProto, threshold: float) -> onnx.ModelProto:
    """A copy in which the threshold is a constant."""
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    for value in [value for value in model.graph.input if value.name == THRESHOLD]:
        model.graph.input.remove(value)
        model.graph.initializer.append(onnx.helper.make_tensor(THRESHOLD, onnx.TensorProto.FLOAT, [], [threshold]))
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
