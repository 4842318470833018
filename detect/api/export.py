"""Writing a checkpoint as ONNX."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detect import __version__
from detect.config import Overrides
from detect.errors import DetectError
from detect.utils.files import write_atomic
from detect.utils.overwriting import ONNX_MODEL, guard_output

if TYPE_CHECKING:
    from detect.export.check import Agreement

FORMAT_VERSION = 1  # of the inputs, outputs and metadata
_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def export(
    checkpoint: str | Path,
    out: Path,
    *,
    nms: bool = True,
    score_threshold: float | None = None,
    overrides: Overrides | None = None,
    **own_parts: Any,
) -> "Agreement":
    """Write `checkpoint` to `out`, once onnxruntime has agreed with torch on it. Returns how closely.

    `own_parts` are the `backbone` and `branches` that `Detector.load` takes.
    """
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise DetectError(f"Export needs {', '.join(missing)}. Install with: pip install {' '.join(missing)}")
    source = Path(checkpoint).expanduser()
    if out.suffix.lower() != ".onnx":
        raise DetectError(f"The output must be an .onnx file, not {out}.")
    guard_output(out, ONNX_MODEL, [source])

    import onnx
    import torch

    from detect.export.check import check
    from detect.export.graph import trace, with_threshold
    from detect.inference.detector import Detector

    detector = Detector.load(source, overrides={**(overrides or {}), "device": "cpu"}, **own_parts)
    network, postprocess = detector.network, detector.postprocess_at(score_threshold)
    # The graph has one input size. Padding into it keeps the shape and the scale that data.resize=fit gives an image.
    network.size, padded = detector.resize.size, detector.resize.mode != "stretch"
    try:
        traced = trace(network, postprocess, nms, padded)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise DetectError(f"torch cannot export this checkpoint's network: {reason}") from error
    metadata = {
        "format_version": FORMAT_VERSION,
        "classes": detector.classes,
        "input_size": network.size,
        "pad": padded,
        "pixel_range": None if isinstance(detector.pixel_range, str) else detector.pixel_range,
        "nms": nms,
        "score_threshold": postprocess.score_threshold,
        "nms_iou": postprocess.nms_iou,
    }
    onnx.helper.set_model_props(traced, {key: json.dumps(value) for key, value in metadata.items()})
    traced.producer_name, traced.producer_version = "detect", __version__
    content = with_threshold(traced, postprocess.score_threshold).SerializeToString()
    agreement = check(content, network, postprocess)
    if nms:  # the test pictures may hold nothing that passes the threshold, which would prove nothing
        unfiltered = with_threshold(traced, 0.0).SerializeToString()
        agreement = agreement.join(check(unfiltered, network, replace(postprocess, score_threshold=0.0)))
    write_atomic(out, content)
    return agreement
