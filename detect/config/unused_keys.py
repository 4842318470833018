"""Telling the user of keys that they set and that have no effect under the other settings."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from detect.config.schema import Config


class _Rule(NamedTuple):
    keys: tuple[str, ...]
    has_effect: Callable[[Config], bool]
    needs: str


def _without(part: str, *keys: str) -> _Rule:
    return _Rule(keys, lambda config: part not in config.user_parts, f"no {part}= passed from Python")


_BENDING_LOSSES = ("log_cosh", "xtanh", "xsigmoid", "smooth_l1")
_VIT_KEYS = ("model.detail_weights", "train.vit_blocks", "train.layer_decay", "train.cache_tokens")
_RULES = (
    _without("class_loss", "loss.alpha", "loss.gamma", "loss.neg_pos_ratio", "loss.class_weights"),
    _without("box_loss", "loss.box", "loss.box_beta"),
    _without("backbone", "model.backbone", "model.backbone_weights", "train.drop_path"),
    _without("train_data", "data.root", "data.train", "data.format", "data.missing_labels"),
    _without("val_data", "data.val"),
    _Rule(
        ("loss.alpha",),
        lambda config: config.loss.classification in ("sigmoid_focal", "softmax_focal"),
        "loss.classification=sigmoid_focal or softmax_focal",
    ),
    _Rule(
        ("loss.gamma",),
        lambda config: config.loss.classification != "softmax_ce",
        "loss.classification=sigmoid_focal, quality_focal or softmax_focal",
    ),
    _Rule(
        ("loss.neg_pos_ratio",),
        lambda config: config.loss.classification == "softmax_ce",
        "loss.classification=softmax_ce",
    ),
    _Rule(
        ("loss.box_beta",),
        lambda config: config.loss.box in _BENDING_LOSSES,
        "loss.box=log_cosh, xtanh, xsigmoid or smooth_l1",
    ),
    _Rule(
        ("matcher.positive_iou", "matcher.background_iou", "anchors.fit"),
        lambda config: config.matcher.kind == "iou",
        "matcher.kind=iou",
    ),
    _Rule(("anchors.per_cell",), lambda config: config.anchors.kind == "ssd", "anchors.kind=ssd"),
    _Rule(
        ("anchors.scales", "anchors.rounded"),
        lambda config: config.anchors.kind != "ssd",
        "anchors.kind=retinanet or single",
    ),
    _Rule(("model.tower_depth", "model.norm"), lambda config: config.model.head == "retinanet", "model.head=retinanet"),
    _Rule(("model.pretrained", "model.backbone_weights"), lambda config: not config.model.init_file, "model.init=null"),
    _Rule(
        ("train.backbone_lr_scale", "train.freeze_to_stride", "train.freeze_depthwise", "train.cache_tokens"),
        lambda config: config.model.starts_trained,
        "model.pretrained=true",
    ),
    _Rule(("train.layer_decay",), lambda config: config.train.vit_blocks > 0, "train.vit_blocks of 1 or more"),
    _Rule(("train.cache_tokens",), lambda config: not config.train.vit_blocks, "train.vit_blocks=0"),
    _Rule(("data.val_share",), lambda config: not config.data.val, "no data.val"),
    _Rule(("train.epochs",), lambda config: config.train.minutes is None, "train.minutes=null"),
    _Rule(("train.decay_at",), lambda config: config.train.schedule == "step", "train.schedule=step"),
    _Rule(("train.start_scale",), lambda config: not config.train.patience, "train.patience=null"),
    _Rule(("train.start_scale",), lambda config: config.model.neck == "fpn", "model.neck=fpn"),
    _Rule(("augment.crop",), lambda config: config.data.resize in ("auto", "fit"), "data.resize=fit"),
    _Rule(("augment.crop",), lambda config: config.model.neck == "fpn", "model.neck=fpn"),
)


def unused_key_notes(config: Config, user_keys: Iterable[str], has_vit: bool | None = None) -> list[str]:
    """A line for each of the dotted `user_keys` that has no effect in `config`, with what would make it count.

    Only timm can say whether the backbone is a plain ViT, so a caller that has loaded it passes `has_vit`.
    """
    rules = (
        _Rule(_VIT_KEYS, lambda _: has_vit is not False, "a plain ViT as model.backbone"),
        _Rule(("train.drop_path",), lambda _: not has_vit, "a model.backbone that is not a plain ViT"),
        *_RULES,
    )
    notes = []
    for key in dict.fromkeys(".".join(key.split(".")[:2]) for key in user_keys):
        if rule := next((rule for rule in rules if key in rule.keys and not rule.has_effect(config)), None):
            notes.append(f"{key} has no effect here. It counts with {rule.needs}.")
    return notes
