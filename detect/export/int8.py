"""Quantising an exported graph to 8 bits, with its most sensitive layers left in float."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.utils import Extractor

from detect.errors import DetectError
from detect.export.graph import quietly
from detect.inference.runtimes import OnnxRuntime, import_onnxruntime

MOST_LOSS = 0.01  # of AP
_LAYERS = ("Conv", "MatMul", "Gemm")
_PROBES = 4  # images that each layer's sensitivity is measured on


class Quantised(NamedTuple):
    content: bytes
    ap: float
    float_ap: float
    layers: int
    float_layers: int


def quantise(model: onnx.ModelProto, images: Sequence[np.ndarray], ap_of: Callable[[bytes], float]) -> Quantised:
    """Quantise `model`, calibrated on uint8 [H, W, 3] `images`, so that `ap_of` its bytes loses under `MOST_LOSS`."""
    float_ap = ap_of(model.SerializeToString())
    with tempfile.TemporaryDirectory() as folder:
        quantiser = _Quantiser(model, images, Path(folder))
        layers = quantiser.layers
        for in_float in _growing_lists(quantiser):
            content = quantiser(model, [name for name in layers if name not in in_float])
            if float_ap - (ap := ap_of(content)) < MOST_LOSS:
                return Quantised(content, ap, float_ap, len(layers), len(in_float))
    raise DetectError("This model loses over 1 AP even with most layers in float. Export it without --int8.")


def _growing_lists(quantiser: "_Quantiser") -> Iterator[list[str]]:
    """The layers to leave in float: none, then the 2, 4, 8 ... that do the most harm."""
    yield []
    ranked, count = sorted(quantiser.layers, key=quantiser.harm, reverse=True), 2
    while count < len(ranked):
        yield ranked[:count]
        count = min(2 * count, count + len(ranked) // 4 + 1)


class _Quantiser:
    """Calibrates once, and then quantises any choice of the network's layers. The postprocess stays in float."""

    def __init__(self, model: onnx.ModelProto, images: Sequence[np.ndarray], folder: Path) -> None:
        import_onnxruntime()
        self.library, self.folder = import_module("onnxruntime.quantization"), folder
        heads = [node for node in model.graph.node if node.op_type == "Conv" and ".outputs." in node.input[1]]
        self.network = Extractor(model).extract_model(["images"], [node.output[0] for node in heads])
        # A layer is known by its weights, since a head's serve every level.
        self.layers = list(dict.fromkeys(node.input[1] for node in self.network.graph.node if node.op_type in _LAYERS))
        self.feeds = [{"images": image[None]} for image in images]
        self(self.network, self.layers)  # This stores each tensor's range in the folder.
        self.exact = self._head_outputs(self.network.SerializeToString())

    def __call__(self, model: onnx.ModelProto, layers: list[str]) -> bytes:
        feeds, path = iter(self.feeds), self.folder / "model.onnx"
        reader = type("Feeds", (), {"get_next": lambda _: next(feeds, None)})()
        onnx.save(model, path)
        with quietly():
            self.library.quantize_static(
                path,
                path,
                reader,
                nodes_to_quantize=_with_followers(self.network, layers),
                op_types_to_quantize=[*_LAYERS, "Relu", "Clip", "Add"],
                per_channel=True,
                activation_type=self.library.QuantType.QUInt8,
                reduce_range=True,  # With weights of all 8 bits, sums overflow on a CPU without VNNI.
                calibration_cache_path=self.folder / "ranges.json",
            )
        quantised = onnx.load(path)
        quantised.producer_name, quantised.producer_version = model.producer_name, model.producer_version
        return quantised.SerializeToString()

    def harm(self, layer: str) -> float:
        """The mean squared change in the heads' outputs when `layer` alone is quantised."""
        return float(np.mean((self._head_outputs(self(self.network, [layer])) - self.exact) ** 2))

    def _head_outputs(self, content: bytes) -> np.ndarray:
        run = OnnxRuntime(content).compile(side_by_side=False)
        return np.concatenate([output.ravel() for feed in self.feeds[:_PROBES] for output in run(feed)])


def _with_followers(network: onnx.ModelProto, layers: list[str]) -> list[str]:
    """The nodes of `layers`, and the activations and sums of only their results, which need not go back to float."""
    chosen: list[str] = []
    in_int8: set[str] = set()
    for node in network.graph.node:
        inputs: Any = node.input if node.op_type == "Add" else node.input[:1]
        is_layer = node.op_type in _LAYERS and node.input[1] in layers
        if is_layer or (node.op_type in ("Relu", "Clip", "Add") and in_int8.issuperset(inputs)):
            chosen.append(node.name)
            in_int8.update(node.output)
    return chosen
