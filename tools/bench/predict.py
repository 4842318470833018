"""Time prediction beside torchvision's and Ultralytics' predictors.

    python tools/bench/predict.py --checkpoint FILE --images FOLDER [--device cuda] [--count 1000] [--peers ...]

Each predictor runs in a process of its own, from files to boxes on the CPU, in float32, at the checkpoint's input size
and threshold. The peers have random weights, so nothing is fetched. A peer that is not installed is skipped.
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
from itertools import cycle, islice
from pathlib import Path
from typing import Any

BATCH = 8
PEERS = {"ssdlite": "torchvision", "retinanet": "torchvision", "yolo11n": "ultralytics", "yolo26n": "ultralytics"}
Predict = Callable[[list[str]], Iterable[Any]]


def ours(job: dict[str, Any]) -> tuple[Predict, Any]:
    from detect import Detector

    detector = Detector.load(job["checkpoint"], job["device"])
    if job["name"] == "detect":
        from detect.device import tune_process

        tune_process(detector.device)  # as the command does
    return detector.predict, detector.network


def torchvision_peer(job: dict[str, Any]) -> tuple[Predict, Any]:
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

    return predict, model


def ultralytics_peer(job: dict[str, Any]) -> tuple[Predict, Any]:
    from ultralytics import YOLO

    model = YOLO(f"{job['name']}.yaml")
    options = {"imgsz": job["side"], "conf": job["threshold"], "device": job["device"], "verbose": False}

    def predict(paths: list[str]) -> Iterable[Any]:
        listing = Path("images.txt")  # given a Python list, it would read every image at once
        if len(paths) > 1:
            listing.write_text("\n".join(paths), encoding="utf-8")
        source, batch = (str(listing), BATCH) if len(paths) > 1 else (paths[0], 1)
        return (found.boxes.cpu() for found in model.predict(source, stream=True, batch=batch, **options))

    return predict, model


def measure(job: dict[str, Any]) -> dict[str, Any]:
    """One predictor's figures. This runs in the new process."""
    make = {"torchvision": torchvision_peer, "ultralytics": ultralytics_peer}.get(PEERS.get(job["name"], ""), ours)
    predict, network = make(job)

    def seconds(paths: list[str]) -> float:
        started = time.perf_counter()
        if sum(1 for _ in predict(paths)) != len(paths):
            raise RuntimeError(f"{job['name']} skipped some images")
        return time.perf_counter() - started

    seconds(job["paths"][:1])
    figures = {"start": time.time() - job["spawned"], "weights": sum(each.numel() for each in network.parameters())}
    figures["one"] = statistics.median(seconds([path]) for path in job["paths"][:50])
    figures["folder"] = seconds(job["paths"])
    if job["name"] == "detect":
        figures["stages"] = stages(job)
    return figures


def stages(job: dict[str, Any]) -> dict[str, float]:
    """Seconds an image in each of our stages, one after another on one thread of Python, with nothing overlapped."""
    import torch

    from detect import Detector
    from detect.device import precision
    from detect.loading.inputs import prepare, stack

    detector = Detector.load(job["checkpoint"], job["device"])
    paths, totals = job["paths"][: 25 * BATCH], dict.fromkeys(("decode and resize", "network", "postprocess"), 0.0)
    for start in range(0, len(paths), BATCH):
        times = [time.perf_counter()]
        batch = [prepare(path, detector.resize) for path in paths[start : start + BATCH]]
        times.append(time.perf_counter())
        with torch.inference_mode(), precision(detector.device):
            outputs = detector.network(stack(batch, detector.device))
            outputs["logits"][0, 0, 0].item()  # waits for the device
            times.append(time.perf_counter())
            sizes = [image.content for image in batch], [image.original for image in batch]
            scores, anchors = detector.network.scores(outputs), detector.network.anchors()
            detector.postprocess(scores, outputs["deltas"], anchors, *sizes)
        times.append(time.perf_counter())
        for stage, before, after in zip(totals, times, times[1:], strict=False):
            totals[stage] += (after - before) / len(paths)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEG or PNG files")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["ssdlite", "yolo11n"])
    args = parser.parse_args()

    from detect import Detector
    from detect.utils.images import list_images

    detector = Detector.load(args.checkpoint, "cpu")
    job = {
        "checkpoint": str(args.checkpoint.resolve()),
        "paths": [str(path) for path in islice(cycle(list_images(args.images.resolve())), args.count)],
        "device": args.device,
        "side": max(detector.resize.size),
        "classes": len(detector.classes),
        "threshold": detector.score_threshold,
    }
    for path in job["paths"]:  # so that the first predictor does not pay for a cold disk
        Path(path).read_bytes()
    print(f"| predictor | weights | start to first result | one image | {args.count:,} images |\n|{' --- |' * 5}")
    shares: dict[str, float] = {}
    for name in ["detect", "detect, untuned", *args.peers]:
        if name in PEERS and find_spec(PEERS[name]) is None:
            print(f"| {name} | skipped: {PEERS[name]} is not installed | | | |")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            output = subprocess.check_output(
                [sys.executable, Path(__file__).resolve(), "--measure"],
                input=json.dumps(job | {"name": name, "spawned": time.time()}).encode(),
                env=os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch},
                cwd=scratch,
            )
        got = json.loads(output.splitlines()[-1])
        shares = got.get("stages", shares)
        cells = (
            f"{got['weights'] / 1e6:.1f}M",
            f"{got['start']:.1f} s",
            f"{1000 * got['one']:.1f} ms",
            f"{got['folder']:.1f} s",
        )
        print("|", " | ".join([f"{PEERS.get(name, '')} {name}".strip(), *cells]), "|", flush=True)
    for stage, seconds in shares.items():
        print(f"detect, {stage}: {1000 * seconds:.2f} ms an image, {seconds / sum(shares.values()):.0%}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure(json.load(sys.stdin))))
    else:
        main()
