"""Whether a run starts from the starter. Deciding needs no torch, so `check` can say it too."""

import json

import numpy as np

from detect.config import Config
from detect.data.dataset import Dataset
from detect.data.split_record import SplitRecord
from detect.loading.plan import Plan
from detect.weights import STARTER, STARTER_DATA

ARCHITECTURE = {"backbone", "neck", "head", "channels", "tower_depth", "norm", "box_coding"}


def plan_start(plan: Plan, data: Dataset) -> Plan:
    """Turn model.init=starter into null where the starter does not fit or would flatter the score, and say so."""
    config, reasons = plan
    if config.model.init != STARTER:
        return plan
    if not config.model.pretrained:
        return Plan(config.replace("model", init=None), reasons)
    why_not = _why_it_does_not_fit(config) or _why_it_would_flatter(data)
    if why_not is None:
        return Plan(config, [*reasons, "Training starts from the starter, the package's own detector."])
    reason = f"Only the backbone starts trained. The starter is not used, since {why_not}."
    return Plan(config.replace("model", init=None), [*reasons, reason])


def _why_it_does_not_fit(config: Config) -> str | None:
    if "backbone" in config.user_parts or config.model.backbone_weights:
        return "the backbone's weights are your own"
    default = Config()
    for key in sorted(ARCHITECTURE):
        if getattr(config.model, key) != getattr(default.model, key):
            return f"it has another model.{key}"
    if (config.anchors.kind, len(config.anchors.sizes)) != (default.anchors.kind, len(default.anchors.sizes)):
        return "it has other anchors"
    return None


def _why_it_would_flatter(data: Dataset) -> str | None:
    learnt = json.loads(STARTER_DATA.read_bytes())
    seen = SplitRecord.from_stored(None, learnt["image_hashes"])
    if data.record.val is not None and np.any(seen.flatters(data.record.val)):
        return "it was trained on some of the validation images, which are Pascal VOC's"
    # Copies of VOC under other file names, and its other years, are known by their classes.
    if set(learnt["classes"]) <= {name.casefold() for name in data.classes}:
        return "it was trained on Pascal VOC, and these are VOC's classes"
    return None
