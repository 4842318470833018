"""Writing a checkpoint as ONNX."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detect import __version__
from detect.config import Overrides
from detect.data.classes import extended
from detect.data.dataset import Dataset, load_dataset
from detect.errors import DetectError
from detect.evaluation import score
from detect.inference.detector import checked_threshold
from detect.inference.onnx_format import VERSION, Metadata, with_threshold
from detect.inference.onnx_model import OnnxModel, is_onnx
from detect.inference.scoring import detections_on
from detect.loading.inputs import prepare
from detect.user_parts import UserParts
from detect.utils.files import write_atomic
from detect.utils.overwriting import ONNX_MODEL, guard_output

if TYPE_CHECKING:
    from detect.export.check import Agreement
    from detect.export.int8 import Quantised
    from detect.inference.torch_model import TorchModel

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_CALIBRATION_IMAGES = 32


class Exported(NamedTuple):
    agreement: "Agreement"  # of the float graph with torch
    quantised: "Quantised | None"


def export(
    checkpoint: str | Path,
    out: Path,
    *,
    nms: bool = True,
    int8: bool = False,
    score_threshold: float | None = None,
    overrides: Overrides | None = None,
    **own_parts: Any,
) -> Exported:
    """Write `checkpoint` to `out`, once onnxruntime has agreed with torch on it.

    `own_parts` are the `backbone` and `branches` that `Detector.load` takes.
    """
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise DetectError(f"Export needs {', '.join(missing)}. Install with: pip install {' '.join(missing)}")
    source = Path(checkpoint).expanduser()
    if is_onnx(source):
        raise DetectError(f"{source} is exported already. Name the checkpoint that it came from.")
    if not is_onnx(out):
        raise DetectError(f"The output must be an .onnx file, not {out}.")
    guard_output(out, ONNX_MODEL, [source])

    import onnx

    from detect.export.check import check
    from detect.export.graph import trace
    from detect.export.int8 import quantise
    from detect.inference.torch_model import TorchModel

    model = TorchModel(source, "cpu", {**(overrides or {}), "device": "cpu"}, UserParts(**own_parts))
    threshold = model.score_threshold if score_threshold is None else checked_threshold(score_threshold)
    network, postprocess = model.network, replace(model.postprocess, score_threshold=threshold)
    data = _run_data(model) if int8 else None
    metadata = _metadata(model, threshold, nms, int8)
    network.size = metadata.input_size
    traced = trace(network, postprocess, nms, metadata.pad, metadata.any_size)
    onnx.helper.set_model_props(traced, metadata.to_texts())
    traced.producer_name, traced.producer_version = "detect", __version__
    content = traced.SerializeToString()
    agreement = check(content, network, postprocess, metadata.any_size)
    if nms:  # the test pictures may hold nothing that passes the threshold, which would prove nothing
        unfiltered = replace(postprocess, score_threshold=0.0)
        agreement = agreement.join(check(with_threshold(content, 0.0), network, unfiltered, metadata.any_size))
    quantised = None
    if data is not None:
        images = _calibration_images(data, metadata)
        quantised = quantise(traced, images, lambda content: _ap(content, data, model.postprocess.score_threshold))
    write_atomic(out, quantised.content if quantised else content)
    return Exported(agreement, quantised)


def _metadata(model: "TorchModel", threshold: float, nms: bool, int8: bool) -> Metadata:
    from detect.modeling.tiling import ONE_PASS_PIXELS

    resize, postprocess = model.resize, model.postprocess
    view_sizes, levels = model.network.view_sizes(resize.size), len(model.network.anchor_generator.shapes)
    most_pixels = max(width * height for width, height in view_sizes)
    return Metadata(
        format_version=VERSION,
        classes=model.classes,
        input_size=resize.size,
        pad=resize.mode != "stretch",  # Padding keeps the shape and the scale that data.resize=fit gives an image.
        # Tiles are laid out as the graph is traced. The runtimes that --no-nms is for want one size too.
        any_size=resize.mode == "fit" and nms and most_pixels <= ONE_PASS_PIXELS,
        pixel_range=None if isinstance(resize.pixel_range, str) else resize.pixel_range,
        nms=nms,
        score_threshold=threshold,
        nms_iou=postprocess.nms_iou,
        max_detections=postprocess.max_detections,
        candidates=postprocess.level_candidates * levels * len(view_sizes),
        box_voting=postprocess.voting,
        typical_side=model.tile_side,
        metric=model.config.eval.metric,
        int8=int8,
        image_digests=model.record().digests(),
    )


def _run_data(model: "TorchModel") -> Dataset:
    """The images that the checkpoint's run trained and validated on."""
    keys = model.config.data
    if keys.root is None or not keys.root.is_dir():
        raise DetectError("--int8 needs the images that the model was trained on. Give their folder: data.root=FOLDER.")
    data = load_dataset(keys.root, seed=model.config.seed, record=model.record(), **keys.dataset_options)
    if not set(data.classes) & set(model.classes):
        raise DetectError(f"{keys.root} has none of the model's classes, so the loss from --int8 cannot be measured.")
    return data.with_classes(extended(model.classes, data.classes))


def _calibration_images(data: Dataset, metadata: Metadata) -> list[np.ndarray]:
    chosen = np.random.default_rng(0).permutation(len(data.train))[:_CALIBRATION_IMAGES]
    return [prepare(data.train.image(index), metadata.resize).pixels for index in chosen.tolist()]


def _ap(content: bytes, data: Dataset, score_threshold: float) -> float:
    """COCO's AP on the validation images."""
    model = OnnxModel(content, "The quantised model")
    return score(data.val, detections_on(model, data.val, score_threshold), "coco", model.metadata.max_detections).map
