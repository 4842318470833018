"""Time the parts of training beside torchvision's RetinaNet-R50, on real VOC images and boxes.

    python tools/bench/training.py VOCDEVKIT [--device cuda] [--size 320] [--batch 4]

torchvision's step is run as its reference script runs it, with SGD and with frozen batch norm and first stage. On a CPU
it is in float32, that script's default, and on a GPU in our precision. Both networks have random weights. Times are
medians, in milliseconds.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torchvision.models import resnet50
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from detect.api.job import build_step
from detect.build import build_network, build_postprocess, build_resize
from detect.config import load_config
from detect.cuda_graphs import EAGER_CALLS
from detect.data.dataset import load_split
from detect.device import pick_device, tune_process
from detect.engine.step import TrainStep
from detect.loading.augment import Augment
from detect.loading.loader import Batch, BatchRequest, StepSampler, TrainingBatches

Jobs = dict[str, Callable[[], Any]]


def milliseconds(job: Callable[[], Any], device: torch.device) -> float:
    times: list[float] = []
    warm_up = EAGER_CALLS + 2 if device.type == "cuda" else 2
    while len(times) < warm_up + 3 or sum(times[warm_up:]) < 1:
        start = time.perf_counter()
        job()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warm_up:])


def total(losses: dict[str, torch.Tensor]) -> torch.Tensor:
    return losses["classification"] + losses["bbox_regression"]


def torchvision_jobs(batch: Batch, ours: TrainStep, logits: torch.Tensor, deltas: torch.Tensor) -> Jobs:
    device, side, (anchors, levels) = ours.device, ours.network.size[0], ours.network.anchors()
    body = resnet50(norm_layer=FrozenBatchNorm2d, zero_init_residual=False)
    for name, buffer in body.named_buffers():
        if name.endswith("bn3.weight"):
            buffer.zero_()  # as timm starts it; without live batch norm, random weights would overflow
    backbone = _resnet_fpn_extractor(body, 3, returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(2048, 256))
    model = RetinaNet(backbone, logits.shape[-1], min_size=side, max_size=side).to(device)
    optimizer = torch.optim.SGD(
        [each for each in model.parameters() if each.requires_grad], 1e-6, 0.9, weight_decay=1e-4
    )
    images = list(batch.images.permute(0, 3, 1, 2).contiguous() / 255)
    objects = batch.truth.to(device)
    places = [objects.images == index for index in range(len(images))]
    targets = [{"boxes": objects.boxes[place], "labels": objects.labels[place]} for place in places]
    outputs = {"cls_logits": logits, "bbox_regression": deltas}
    by_level = {key: value.detach().split(levels, 1) for key, value in outputs.items()}

    def step() -> None:
        with torch.autocast(device.type, ours.dtype) if device.type == "cuda" else nullcontext():
            loss = total(model([image.to(device) for image in images], targets))
        loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return {
        "A training step": step,
        "Matching and loss": lambda: total(model.compute_loss(targets, outputs, [anchors] * len(images))).backward(),
        "Postprocess": partial(
            model.postprocess_detections, by_level, [anchors.split(levels)] * len(images), [(side, side)] * len(images)
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--batch", type=int, default=4)
    args = parser.parse_args()
    device = pick_device(args.device)
    torch.manual_seed(0)
    table = load_split(args.root, ["VOC2007/ImageSets/Main/train.txt"]).for_training()
    config = load_config("voc_retinanet_r50.yaml", {"data.image_size": args.size, "train.lr": 1e-6})
    ours = build_step(config, build_network(config, table.classes), device)
    batches = TrainingBatches(table, Augment(build_resize(config), **config.augment_options))
    batch = batches[next(iter(StepSampler(len(table), args.batch, 0)))]
    assert isinstance(batch, Batch)

    # About 0.3% of these scores pass the threshold of 0.05.
    anchors, objects = ours.network.anchors(), batch.truth.to(device)
    logits = (torch.randn(args.batch, len(anchors.boxes), len(table.classes), device=device) - 5.7).requires_grad_()
    deltas = (torch.randn(args.batch, len(anchors.boxes), 4, device=device) / 5).requires_grad_()
    sizes = [config.data.size] * args.batch
    outputs, postprocess = {"logits": logits, "deltas": deltas}, build_postprocess(config, ours.network)
    jobs: Jobs = {
        "A training step": partial(ours, [batch], 1.0),
        "Matching and loss": lambda: (
            torch.stack(list(ours.criterion(outputs, ours.criterion.assign(anchors, objects)).values()))
            .sum()
            .backward()
        ),
        "Postprocess": lambda: postprocess(
            ours.network.class_head.decode(logits.detach()), deltas.detach(), anchors, sizes
        ),
    }
    theirs = torchvision_jobs(batch, ours, logits, deltas)
    # The allocator's setting cannot be undone. Only their step is timed without it, as their script would run.
    their_times = {"A training step": milliseconds(theirs.pop("A training step"), device)}
    tune_process(device)
    their_times |= {name: milliseconds(job, device) for name, job in theirs.items()}

    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, torch {torch.__version__}, {ours.dtype}, {args.batch} images of {args.size} pixels\n")
    print("| | torchvision | detect | Speed-up |\n| --- | ---: | ---: | ---: |")
    for name, job in jobs.items():
        own = milliseconds(job, device)
        print(f"| {name} | {their_times[name]:.1f} | {own:.1f} | {their_times[name] / own:.1f}× |")

    recipe = load_config("voc_focal.yaml")
    augment = Augment(build_resize(recipe), **recipe.augment_options)
    for name, cache_bytes in (("decoding", 0), ("from its cache", math.inf)):
        loader, plan = TrainingBatches(table, augment, cache_bytes=cache_bytes), StepSampler(320, 16, 0)
        loader[BatchRequest([(index, 0) for index in range(plan.images)])]
        each = milliseconds(partial(next, map(loader.__getitem__, plan)), device) / plan.batch_size
        print(f"\nvoc_focal.yaml's loader, {name}: {1000 / each:.0f} images/s a core")


if __name__ == "__main__":
    main()
