"""The libraries that run an ONNX graph on a CPU, behind one interface. Neither is let to send telemetry."""

import os
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from detect.errors import DetectError
from detect.utils.cores import usable_cores

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], list[np.ndarray]]


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, as the library starts.
    return import_module("onnxruntime")


def import_openvino() -> Any:
    """OpenVINO without its model converter, which reports each import over the network and is slow to load."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[converter]


class OnnxRuntime:
    """A graph under onnxruntime. `content` is the bytes of its file."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._first = self._session(usable_cores())
        self.metadata: dict[str, str] = self._first.get_modelmeta().custom_metadata_map
        self.inputs: list[str] = [each.name for each in self._first.get_inputs()]

    def compile(self, side_by_side: bool) -> Run:
        """A function from an image's inputs to its outputs: on all cores, or on one for callers `side_by_side`."""
        session = self._session(1) if side_by_side else self._first
        return lambda feed: session.run(None, feed)

    def _session(self, threads: int) -> Any:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # The cores have images to decode.
        return onnxruntime.InferenceSession(self._content, options, providers=["CPUExecutionProvider"])


class OpenVino:
    """The same under OpenVINO."""

    def __init__(self, content: bytes) -> None:
        self._core = import_openvino().Core()
        self._model = self._core.read_model(content)
        stored = self._model.get_rt_info(["framework"]).value if self._model.has_rt_info(["framework"]) else {}
        self.metadata = {key: str(getattr(text, "value", text)) for key, text in stored.items()}
        self.inputs = [each.any_name for each in self._model.inputs]

    def compile(self, side_by_side: bool) -> Run:
        model = self._model.clone()
        model.reshape({each.any_name: [1, *list(each.partial_shape)[1:]] for each in model.inputs})
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # It would choose bfloat16, and decode the boxes in that too.
            "INFERENCE_NUM_THREADS": usable_cores(),
            "NUM_STREAMS": usable_cores() if side_by_side else 1,
            "ENABLE_CPU_PINNING": False,
        }
        compiled, own = self._core.compile_model(model, "CPU", settings), threading.local()

        def run(feed: Feed) -> list[np.ndarray]:
            if not hasattr(own, "request"):  # A request serves one caller at a time.
                own.request = compiled.create_infer_request()
            return list(own.request.infer(feed, share_inputs=True).to_tuple())

        return run


# The faster comes first: see docs/predict.md.
RUNTIMES: dict[str, type[OnnxRuntime] | type[OpenVino]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}


def pick_runtime(name: str = "auto") -> str:
    """The runtime called `name`; or, for auto, the fastest that is installed."""
    if name != "auto" and name not in RUNTIMES:
        raise DetectError(f"The runtime must be auto, {' or '.join(RUNTIMES)}, not {name!r}.")
    wanted = list(RUNTIMES) if name == "auto" else [name]
    for each in filter(find_spec, wanted):
        return each
    raise DetectError(f"Running an ONNX model needs {' or '.join(wanted)}. Install with: pip install {wanted[0]}")
