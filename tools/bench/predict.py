"""Time prediction beside torchvision's and Ultralytics' predictors.

    python tools/bench/predict.py MODEL ... --images FOLDER [--video FILE] [--device cuda] [--count 1000] [--peers ...]

A model is a checkpoint or an .onnx file. Each predictor runs in a process of its own, from files to boxes on the CPU.
The peers take the first model's input size and threshold. They have random weights, so nothing is fetched, and one that
is not installed is skipped. "The command" is `detect predict --json`, from its start to its end.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

BATCH = 8
PEERS = {
    "ssdlite": "torchvision",
    "retinanet": "torchvision",
    "yolo26n": "ultralytics",
    "yolo26n-onnx": "ultralytics",
    "yolo26n-openvino": "ultralytics",
}
Predict = Callable[[list[str]], Iterable[Any]]


def ours(job: dict[str, Any]) -> Predict:
    from detect import Detector

    return Detector.load(job["model"], job["device"], runtime=job["runtime"]).predict


def torchvision_peer(job: dict[str, Any]) -> Predict:
    import torch
    from torchvision.io import decode_image
    from torchvision.models import detection

    options = {"weights_backbone": None, "num_classes": job["classes"], "score_thresh": job["threshold"]}
    if job["name"] == "ssdlite":  # its input is always 320
        model = detection.ssdlite320_mobilenet_v3_large(**options | {"num_classes": job["classes"] + 1})
    else:
        model = detection.retinanet_resnet50_fpn_v2(**options, min_size=job["side"], max_size=job["side"])
    model.to(job["device"]).eval()

    @torch.inference_mode()
    def predict(paths: list[str]) -> Iterable[Any]:
        for start in range(0, len(paths), BATCH):
            images = [decode_image(path, mode="RGB").to(job["device"]) / 255 for path in paths[start : start + BATCH]]
            yield from (found["boxes"].cpu() for found in model(images))

    return predict


def ultralytics_peer(job: dict[str, Any]) -> Predict:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    from ultralytics import YOLO

    model, export = YOLO("yolo26n.yaml"), job["name"].partition("-")[2]
    if export:
        started = time.time()
        model = YOLO(model.export(format=export, imgsz=job["side"]), task="detect")
        job["spawned"] += time.time() - started
    options = {"imgsz": job["side"], "conf": job["threshold"], "device": job["device"], "verbose": False}

    def predict(paths: list[str]) -> Iterable[Any]:
        listing = Path("images.txt")  # given a Python list, it would read every image at once
        if len(paths) > 1:
            listing.write_text("\n".join(paths), encoding="utf-8")
        source, batch = (str(listing), 1 if export else BATCH) if len(paths) > 1 else (paths[0], 1)
        return (found.boxes.cpu() for found in model.predict(source, stream=True, batch=batch, **options))

    return predict


def measure(job: dict[str, Any]) -> dict[str, float]:
    """One predictor's figures. This runs in the new process."""
    make = {"torchvision": torchvision_peer, "ultralytics": ultralytics_peer}.get(PEERS.get(job["name"], ""), ours)
    predict = make(job)

    def seconds(paths: list[str]) -> float:
        started = time.perf_counter()
        if sum(1 for _ in predict(paths)) != len(paths):
            raise RuntimeError(f"{job['name']} skipped some images")
        return time.perf_counter() - started

    seconds(job["paths"][:1])
    start = time.time() - job["spawned"]
    one = statistics.median(seconds([path]) for path in job["paths"][:50])
    figures = {"start": start, "one": one, "folder": seconds(job["paths"])}
    if job["device"].startswith("cuda"):
        figures["idle"] = 1 - gpu_seconds(lambda: seconds(job["paths"])) / figures["folder"]
    return figures


def gpu_seconds(work: Callable[[], Any]) -> float:
    """How long the GPU's kernels and copies take. Profiling slows Python, so this is a pass of its own."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
    return sum(event.self_device_time_total for event in profiler.key_averages()) / 1e6


def in_python(job: dict[str, Any]) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}
        output = subprocess.check_output(
            [sys.executable, Path(__file__).resolve(), "--measure"],
            input=json.dumps(job | {"spawned": time.time()}).encode(),
            env=os.environ | offline | {"YOLO_CONFIG_DIR": scratch},
            cwd=scratch,
        )
    got = json.loads(output.splitlines()[-1])
    idle = f" (the GPU waits {got['idle']:.0%})" if "idle" in got else ""
    return [f"{got['start']:.2f} s", f"{1000 * got['one']:.1f} ms", f"{got['folder']:.2f} s{idle}"]


def command_seconds(job: dict[str, Any], inputs: list[str], output: list[str]) -> float:
    words = ["predict", "--checkpoint", job["model"], "--runtime", job["runtime"], *output, *inputs]
    words += [] if job["device"] == "cpu" and job["runtime"] != "auto" else [f"device={job['device']}"]
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "detect", *words], cwd=scratch, check=True, capture_output=True)
        return time.perf_counter() - started


def as_commands(job: dict[str, Any], video: Path | None) -> list[str]:
    from detect.inference.video import Video

    one, every = (command_seconds(job, paths, ["--json", "found.json"]) for paths in (job["paths"][:1], job["paths"]))
    rate = f"{Video(video).length / command_seconds(job, [str(video.resolve())], []):.0f}" if video else ""
    return [f"{one:.2f} s", f"{every:.1f} s", rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEG or PNG files")
    parser.add_argument("--video", type=Path, help="a video for the command to draw on")
    parser.add_argument("--count", type=int, default=1000, help="the most images to take")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runtimes", nargs="+", default=["onnxruntime", "openvino"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["yolo26n", "yolo26n-onnx", "yolo26n-openvino"])
    args = parser.parse_args()

    from detect import Detector
    from detect.inference.onnx_model import is_onnx
    from detect.utils.images import list_images

    detector = Detector.load(args.models[0], "cpu")
    job: dict[str, Any] = {
        "paths": [str(path) for path in list_images(args.images.resolve())[: args.count]],
        "device": args.device,
        "side": max(detector.resize.size),
        "classes": len(detector.classes),
        "threshold": detector.score_threshold,
    }
    for path in job["paths"]:  # so that the first predictor does not pay for a cold disk
        Path(path).read_bytes()
    every = f"{len(job['paths']):,} images"
    print(f"| Predictor | Start | One image | {every} | The command: one image | {every} | Video, frames/s |")
    print(f"| --- |{' ---: |' * 6}")
    for model in args.models:
        for runtime in filter(find_spec, args.runtimes) if is_onnx(model) else ["auto"]:
            own = job | {"name": "detect", "model": str(model.resolve()), "runtime": runtime}
            name = f"{model.name}, {runtime if is_onnx(model) else 'torch'}"
            print("|", " | ".join([name, *in_python(own), *as_commands(own, args.video)]), "|", flush=True)
    for name in args.peers:
        cells = in_python(job | {"name": name}) if find_spec(PEERS[name]) else ["not installed", "", ""]
        print("|", " | ".join([f"{PEERS[name]} {name}", *cells, "", "", ""]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure(json.load(sys.stdin))))
    else:
        main()
