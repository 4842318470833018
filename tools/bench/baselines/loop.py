"""A training loop for the peers that install models but no trainer. They get detect's loader, precision and layout."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from detect.data.dataset import load_split
from detect.device import loader_workers, pick_dtype, precision, to_device
from detect.loading.augment import Augment
from detect.loading.inputs import prepare, stack
from detect.loading.loader import StepSampler, TrainingBatches, open_loader
from detect.loading.resize import Resize
from detect.structures.ground_truth import GroundTruth
from tools.bench.baselines.trial import TRAIN, ImageDetections, Trial

CLASSES = 20
WARMUP = 0.05  # of the run
BACKBONE_LR_SCALE = 0.1


class Peer(nn.Module):
    """A package's model behind the two calls that the loop makes. Images are float RGB [B, 3, H, W] in 0..1."""

    side: int
    batch_size: int
    pretrained: nn.Module  # the part with ImageNet weights

    def loss(self, images: Tensor, objects: GroundTruth) -> Tensor:
        raise NotImplementedError

    def detect(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each image's boxes in input pixels, scores, and labels in 0..C-1."""
        raise NotImplementedError


class Mixed(nn.Module):
    """Runs a network in the device's fast precision, and leaves anchors, matching and losses in float32."""

    def __init__(self, inner: nn.Module, on_cpu: bool = True) -> None:
        super().__init__()
        self.inner, self.on_cpu = inner, on_cpu

    def forward(self, inputs: Any) -> Any:
        device = next(self.parameters()).device
        inputs = tree_map_only(Tensor, lambda each: each.contiguous(memory_format=torch.channels_last), inputs)
        with precision(device, pick_dtype(device, "auto" if self.on_cpu or device.type != "cpu" else "float32")):
            return tree_map_only(Tensor, Tensor.float, self.inner(inputs))


def freeze(*layers: nn.Module) -> None:
    """A backbone's first layers cost the most time and have the least to learn."""
    for layer in layers:
        layer.requires_grad_(False).eval()


def train(build: Callable[[], Peer], trial: Trial) -> None:
    """AdamW under a cosine that is fitted to the clock."""
    peer = build().to(trial.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    trial.weights = sum(weight.numel() for weight in peer.parameters())
    learning, old = [each for each in peer.parameters() if each.requires_grad], set(peer.pretrained.parameters())
    groups = [
        {
            "params": [weight for weight in learning if (weight in old, weight.ndim > 1) == (is_old, decays)],
            "peak": trial.lr * (BACKBONE_LR_SCALE if is_old else 1),
            "weight_decay": 0.05 * decays,
        }
        for is_old in (True, False)
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    table, resize = load_split(trial.root, [TRAIN]).for_training(), Resize((peer.side, peer.side))
    batches, plan = TrainingBatches(table, Augment(resize)), StepSampler(len(table), peer.batch_size, seed=0)
    with open_loader(batches, plan, loader_workers(trial.device)) as loader:
        first = trial.elapsed
        while (progress := (trial.elapsed - first) / (trial.minutes - first)) < 1:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * min(1, progress / WARMUP) * (1 + math.cos(math.pi * progress)) / 2
            batch = next(loader)
            loss = peer.loss(to_device(batch.images, trial.device) / 255, batch.truth.to(trial.device))
            loss.backward()
            if nn.utils.clip_grad_norm_(learning, 10.0).isfinite():
                optimizer.step()
            optimizer.zero_grad()
            trial.note_step(peer.batch_size)
    trial.keep(partial(_predict, peer.eval(), resize, trial.device))


@torch.no_grad()
def _predict(peer: Peer, resize: Resize, device: torch.device, paths: list[Path]) -> list[ImageDetections]:
    batch = [prepare(path, resize) for path in paths]
    return [
        (
            boxes.cpu().numpy().clip(0, peer.side) * np.tile(image.original, 2) / peer.side,
            scores.cpu().numpy(),
            labels.cpu().numpy(),
        )
        for image, (boxes, scores, labels) in zip(
            batch, peer.detect(to_device(stack(batch), device) / 255), strict=True
        )
    ]
