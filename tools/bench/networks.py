"""Time exported networks on one image, with no decoding, under each installed runtime and beside YOLO26n's.

    python tools/bench/networks.py MODEL.onnx ...

The models must share a square input size. YOLO26n has random weights, and is left out if Ultralytics is not installed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from detect.inference.onnx_model import OnnxModel
from detect.inference.runtimes import RUNTIMES

ROUNDS, CALLS = 10, 20  # The models take turns, so that a slow spell of the machine falls on all alike.


def yolo_graph(side: int, classes: int) -> bytes:
    script = (
        "from ultralytics import YOLO\n"
        "model = YOLO('yolo26n.yaml')\n"
        f"network = type(model.model)('yolo26n.yaml', nc={classes})\n"
        "network.args, network.task = model.model.args, 'detect'\n"
        "model.model = network\n"
        f"model.export(format='onnx', imgsz={side})"
    )
    with tempfile.TemporaryDirectory() as scratch:
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch}
        subprocess.run(
            [sys.executable, "-c", script], cwd=scratch, env=os.environ | offline, check=True, capture_output=True
        )
        return next(Path(scratch).glob("*.onnx")).read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peer's export too
    first = OnnxModel.load(args.models[0])
    side = max(first.resize.size)
    pixels = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)
    feed = {"images": pixels, "contents": np.array([[side, side]])}
    graphs = {path.name: (path.read_bytes(), feed) for path in args.models}
    if find_spec("ultralytics"):
        planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 255
        graphs["YOLO26n"] = yolo_graph(side, len(first.classes)), {"images": planes}

    runtimes, calls = [name for name in RUNTIMES if find_spec(name)], {}
    for name, (content, inputs) in graphs.items():
        for runtime in runtimes:
            graph = RUNTIMES[runtime](content)
            calls[name, runtime] = partial(graph.compile(False), {key: inputs[key] for key in graph.inputs})
    times: dict[tuple[str, str], list[float]] = {key: [] for key in calls}
    for key in list(calls) * ROUNDS:
        for _ in range(CALLS):
            started = time.perf_counter()
            calls[key]()
            times[key].append(time.perf_counter() - started)
    print(f"| Milliseconds at {side} pixels | {' | '.join(runtimes)} |\n| --- |{' ---: |' * len(runtimes)}")
    for name in graphs:
        print(f"| {name} |", " | ".join(f"{1000 * statistics.median(times[name, each]):.2f}" for each in runtimes), "|")


if __name__ == "__main__":
    main()
