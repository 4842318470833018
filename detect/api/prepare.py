"""Before a run's first step: getting the data, and settling what the config leaves open."""

from pathlib import Path
from typing import Any

import torch

from detect import losses
from detect.api.starter import plan_start
from detect.api.starting_weights import inherited_from
from detect.build import build_network, build_resize, has_plain_vit
from detect.config import Config, Overrides, dotted_keys
from detect.config.anchor_fit import better_anchors, object_shapes, reach
from detect.config.load import config_layers, keys_set_by_user, merge_layers
from detect.config.schema import DataConfig, ModelConfig
from detect.config.unused_keys import unused_key_notes
from detect.data.dataset import Dataset
from detect.data.download import download_voc
from detect.data.shapes import generate_shapes
from detect.errors import DetectError
from detect.loading.plan import make_plan
from detect.runs.checkpoint import Checkpoint
from detect.structures.table import AnnotationTable
from detect.user_parts import UserParts
from detect.utils.terminal import console

_CANDIDATES_AN_OBJECT = 10  # About this many anchors find each object, and the surest objects' would fill top_k.
_CLASSIFICATION_OF = {
    losses.SigmoidFocalLoss: "sigmoid_focal",
    losses.QualityFocalLoss: "quality_focal",
    losses.SoftmaxCrossEntropyLoss: "softmax_ce",
    losses.SoftmaxFocalLoss: "softmax_focal",
}


def training_config(
    cfg: str | Path | None, overrides: Overrides | None, parts: UserParts
) -> tuple[Config, Checkpoint | None, list[str]]:
    """A new run's config, the checkpoint that model.init names, and a line for each key that has no effect."""
    layers = config_layers(cfg, overrides)
    user_keys = keys_set_by_user(layers)
    config = merge_layers(layers)
    parts.require(config.user_parts, allow_others=True)
    init = Checkpoint.load(config.model.init_file.absolute()) if config.model.init_file else None
    if init:
        # What it settles stands just under the layer that names it, so that any key given beside model.init wins.
        place = max(index for index, (_, values) in enumerate(layers) if "model.init" in dotted_keys(values))
        layers.insert(place, inherited_from(init, str(config.model.init), config.model.keep_classes))
    config = merge_layers([*layers, ("The parts passed from Python", _implied_by(parts, user_keys))])
    return config, init, unused_key_notes(config, user_keys, has_plain_vit(config, parts))


def _implied_by(parts: UserParts, user_keys: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {"user_parts": parts.names()}
    for kind, classification in _CLASSIFICATION_OF.items():
        if isinstance(parts.class_loss, kind):  # It needs that scheme's outputs.
            values["loss.classification"] = classification
    if parts.backbone is not None:  # Nothing says which of its layers are trained already.
        unfrozen = {"train.freeze_to_stride": 0, "train.freeze_depthwise": False}
        values |= {key: value for key, value in unfrozen.items() if key not in user_keys}
    if parts.train_data is not None:
        values |= {"data.root": None, "data.train": [], "data.val": [], "data.if_missing": "error"}
    return values


def obtain_data(data: DataConfig) -> None:
    """Download or generate the data, if it is absent and the recipe says how."""
    if data.root and data.if_missing == "download_voc":
        download_voc(data.root, [*data.train, *data.val])
    elif data.root and data.if_missing == "generate_shapes" and not data.root.exists():
        console.print(f"Generating shapes in {data.root}")
        generate_shapes(data.root)


def resolve(config: Config, data: Dataset, parts: UserParts = UserParts()) -> Config:  # noqa: B008 (it is frozen)
    """Settle all that depends on the data or the current folder, so that the stored config repeats the run."""
    root = config.data.root and config.data.root.absolute()
    config = config.replace("data", root=root, pixel_range=data.pixel_range)
    files = {"init": config.model.init_file, **config.model.model_dump(include={"backbone_weights", "detail_weights"})}
    config = config.replace("model", **{key: path.absolute() for key, path in files.items() if path})

    most_objects = max(table.detection_limit(config.eval.max_detections) for table in (data.train, data.val))
    config = config.replace("eval", max_detections=most_objects)
    if "top_k" not in config.eval.model_fields_set:
        config = config.replace("eval", top_k=max(config.eval.top_k, _CANDIDATES_AN_OBJECT * most_objects))
    plan = make_plan(config, data.trainable, len(data.val), _takes_any_size(config, data.classes, parts))
    config, reasons = plan_start(plan, data)
    for reason in reasons:
        console.print(f"Plan: {reason}")
    return _settle_anchors(config, data.trainable)


def _takes_any_size(config: Config, classes: tuple[str, ...], parts: UserParts) -> bool:
    """Whether the plan is free to choose sizes. Only trying a backbone tells, so one is built if the answer counts."""
    is_default = parts.backbone is None and config.model.backbone == ModelConfig().backbone
    if is_default or (config.data.image_size != "auto" and config.data.resize != "auto"):
        return True
    with torch.random.fork_rng(devices=[]):
        return build_network(config, classes, parts).takes_any_size


def _settle_anchors(config: Config, table: AnnotationTable) -> Config:
    size, iou = config.data.size, config.matcher.positive_iou
    anchors = config.anchors.in_pixels(size)
    objects = object_shapes(table, build_resize(config).content)
    if not len(objects):
        raise DetectError("The training images have no boxes to learn from. `detect check` says what was read.")
    if config.matcher.kind == "iou":  # ATSS reaches every object with any anchors.
        note = f"Anchors reach {reach(objects, anchors.shapes(size), iou):.0%} of the training objects."
        if anchors.fit and (fitted := better_anchors(objects, anchors, size, iou)):
            anchors, reached = fitted, reach(objects, fitted.shapes(size), iou)
            note += f" Fitted to them (sizes {fitted.sizes}, ratios {fitted.ratios}), they reach {reached:.0%}."
        console.print(note)
    return config.model_copy(update={"anchors": anchors.model_copy(update={"fit": False})})
