"""Turning torchvision's RetinaNet weights into a checkpoint that our own network runs."""

import os
import re
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import RetinaNet_ResNet50_FPN_V2_Weights, retinanet_resnet50_fpn_v2

from detect.build import build_network
from detect.config import load_config
from detect.config.recipes import SHIPPED
from detect.errors import DetectError
from detect.runs.checkpoint import Checkpoint

_PUBLISHED = RetinaNet_ResNet50_FPN_V2_Weights.COCO_V1
WEIGHTS_URL = _PUBLISHED.url

# torchvision's model, in our keys. Its anchors are tied to the strides, so they do not scale with the input.
_CONFIG = {
    "data": {"image_size": 800, "resize": "pad", "pixel_range": "per_image"},
    "model": {"backbone": "resnet50.tv2_in1k", "neck": "fpn", "head": "retinanet", "channels": 256, "tower_depth": 4},
    "anchors": {
        "kind": "retinanet",
        "sizes": [32, 64, 128, 256, 512],
        "ratios": [0.5, 1, 2],
        "scales": [1, 2 ** (1 / 3), 2 ** (2 / 3)],
        "reference_size": None,
        "strides": "image_floor",
        "offset": 0,
        "rounded": True,
        "fit": False,
    },
    "loss": {"classification": "sigmoid_focal"},
    "eval": {"metric": "coco", "score_threshold": 0.05, "nms_iou": 0.5, "max_detections": 300, "top_k": 1000},
}
_RENAMES = {
    r"backbone\.fpn\.inner_blocks\.(\d)\.0": r"neck.lateral.\1",
    r"backbone\.fpn\.layer_blocks\.(\d)\.0": r"neck.smooth.\1",
    r"backbone\.fpn\.extra_blocks\.p6": "neck.extra.0",
    r"backbone\.fpn\.extra_blocks\.p7": "neck.extra.1",
    r"head\.classification_head\.conv": "class_head.tower",
    r"head\.classification_head\.cls_logits": "class_head.outputs.0",
    r"head\.regression_head\.conv": "box_head.tower",
    r"head\.regression_head\.bbox_reg": "box_head.outputs.0",
}


def convert(out: Path, weights: Path | None = None) -> Checkpoint:
    """Write retinanet_resnet50_fpn_v2's COCO weights, downloaded or from the file `weights`, to the new file `out`."""
    if os.path.lexists(out):
        raise DetectError(f"{out} is there already, and weights are never overwritten. Name another file.")
    stored = _read(weights) if weights else _download()
    # Its outputs are COCO's category ids, gaps and all. They are kept, so that labels are torchvision's too.
    classes = [
        f"unused {index}" if name in ("__background__", "N/A") else name
        for index, name in enumerate(_PUBLISHED.meta["categories"])
    ]
    config = load_config(SHIPPED / "retinanet.yaml", _CONFIG)
    with torch.random.fork_rng(devices=[]):
        theirs = retinanet_resnet50_fpn_v2(weights=None, weights_backbone=None)
        ours = build_network(config.replace("data", image_size=64), classes)  # the weights suit any size
    try:
        theirs.load_state_dict(stored)  # which also knows the names that older releases used
    except (RuntimeError, TypeError, AttributeError) as error:
        raise DetectError(
            f"{weights or WEIGHTS_URL} is not the state dict of a retinanet_resnet50_fpn_v2 with COCO's 91 outputs."
        ) from error
    pixels: dict[str, Tensor] = {"backbone.mean": ours.backbone.mean, "backbone.std": ours.backbone.std}
    ours.load_state_dict(pixels | {_rename(key): value for key, value in theirs.state_dict().items()})
    checkpoint = Checkpoint(config.model_dump(mode="json"), classes, dict(ours.state_dict()))
    checkpoint.save(out)
    return checkpoint


def _rename(key: str) -> str:
    for theirs, ours in _RENAMES.items():
        key = re.sub(f"^{theirs}", ours, key)
    return key


def _read(path: Path) -> Any:
    if not path.is_file():
        raise DetectError(f"There is no weights file {path}.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # the unpickler raises whatever a stranger's file leads it to
        raise DetectError(f"{path} is damaged, or holds more than weights. Save model.state_dict() alone.") from error


def _download() -> Any:
    try:
        return torch.hub.load_state_dict_from_url(WEIGHTS_URL, map_location="cpu", check_hash=True, weights_only=True)
    except (OSError, HTTPException, RuntimeError) as error:
        raise DetectError(
            f"Could not download the weights: {error}\nGet {WEIGHTS_URL} another way, and give it as --weights FILE."
        ) from error
