"""Checkpoints for tests, made without training."""

import torch

from detect.build import build_network
from detect.config import load_config
from detect.runs.checkpoint import Checkpoint

CLASSES = ["circle", "square", "triangle"]


def lively_checkpoint(path, overrides=None, classes=CLASSES, threshold=0.3):
    """Random weights, scaled so that scores and boxes depend on the image and are seldom tied."""
    keys = {
        "data.image_size": [96, 64],
        "model.backbone": "test_resnet",
        "model.pretrained": False,
        "model.channels": 16,
        "anchors.sizes": [12, 24, 48],
        "anchors.reference_size": None,
    }
    config = load_config("retinanet.yaml", keys | (overrides or {}))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = build_network(config, classes)
        stir_norms(network)
        network.class_head.outputs[0].weight *= 20
        network.box_head.outputs[0].weight *= 3
    Checkpoint(config.model_dump(mode="json"), list(classes), network.state_dict(), threshold).save(path)
    return path


@torch.no_grad()
def stir_norms(network):
    """Fresh batch norm does nothing, or zeroes its branch, and would hide mistakes."""
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.normal_(std=0.1)
            norm.running_mean.normal_(std=0.1)
            norm.running_var.uniform_(0.7, 1.3)
