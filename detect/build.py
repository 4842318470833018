"""The one place where config becomes objects. A part that the user passes takes the place of the config's."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import ops

from detect import losses
from detect.config import Config
from detect.errors import DetectError, suggest
from detect.loading.progressive import ProgressiveResizing
from detect.loading.resize import Resize
from detect.modeling.anchors import AnchorGenerator
from detect.modeling.assigners import Assigner, ATSSAssigner, IoUAssigner
from detect.modeling.backbone import Backbone, ModuleBackbone, TimmBackbone
from detect.modeling.branch import Branch
from detect.modeling.criterion import BoxLoss, Criterion
from detect.modeling.edges import EdgeDistribution
from detect.modeling.heads import Head, RetinaNetHead, SSDHead
from detect.modeling.neck import FeaturePyramid, Neck, SSDNeck
from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess
from detect.modeling.scheme import Scheme, SigmoidScheme, SoftmaxScheme
from detect.modeling.tta import TTA, ZOOM, choose_views
from detect.modeling.vit import TOKEN_STRIDE, ViTBackbone, is_plain_vit
from detect.optim.freezing import freeze
from detect.optim.groups import parameter_groups
from detect.optim.muon import MuonAdamW
from detect.structures.boxes import BoxCoder
from detect.structures.table import AnnotationTable
from detect.user_parts import UserParts

if TYPE_CHECKING:
    from detect.loading.loader import TrainingBatches

BOX_BETA = 0.11  # about the size of a matched anchor's error, in RetinaNet's coding
ATSS_CELLS = 9  # of each level, whose anchors are an object's candidates
SCORED_PIXELS = 8 * 640**2  # in one batch

_NO_PARTS = UserParts()
_CPU = torch.device("cpu")
_SCHEMES = {
    "sigmoid_focal": SigmoidScheme,
    "quality_focal": SigmoidScheme,
    "softmax_ce": SoftmaxScheme,
    "softmax_focal": SoftmaxScheme,
}
_IOU_LOSSES = {
    "giou": ops.generalized_box_iou_loss,
    "diou": ops.distance_box_iou_loss,
    "ciou": ops.complete_box_iou_loss,
}
_TAKEN_NAMES = ("logits", "deltas", "class", "box", "val")


def build_scheme(config: Config, classes: Sequence[str]) -> Scheme:
    """What the class head's outputs stand for."""
    return _SCHEMES[config.loss.classification](tuple(classes))  # type: ignore[abstract]


def build_network(
    config: Config, classes: Sequence[str], parts: UserParts = _NO_PARTS, *, pretrained: bool = False
) -> Network:
    """The network, on the CPU. Unless `pretrained`, nothing is fetched or read and all our own weights are random."""
    size, scheme = config.training_size, build_scheme(config, classes)
    anchors = AnchorGenerator(config.anchors.shapes(config.data.size), config.anchors.strides, config.anchors.offset)
    backbone = _backbone(config, parts, pretrained)
    neck = _neck(config, backbone, levels=len(anchors.shapes))
    class_head = _head(config, neck, anchors, scheme.prior_bias(), scheme.scores)
    coding = _edges(config) or _box_coder(config)
    box_head = _head(config, neck, anchors, coding.prior_bias(), coding.decode)
    try:
        network = Network(backbone, neck, class_head, box_head, scheme, anchors, size, _branches(config, parts))
    except (AssertionError, RuntimeError) as error:
        raise DetectError(
            f"model.backbone {config.model.backbone!r} cannot take a data.image_size of {size[0]} x {size[1]}: {error}"
        ) from error
    if config.data.resize == "fit" and not network.takes_any_size:
        raise DetectError(
            "data.resize=fit gives each image an input of its own size, which this backbone, neck or list of "
            "anchors.strides cannot take. Use data.resize=pad or stretch."
        )
    if config.eval.tta:
        # Where training did not vary size or side, it may be what tells the classes apart.
        may_zoom = config.augment.scale >= ZOOM and network.takes_any_size
        network.tta = TTA(choose_views(config.augment.flip > 0, may_zoom), coding.mirror)
    return network


def with_fitting_strides(config: Config, network: Network) -> Config:
    """Where the listed strides were meant for another input size, space the anchors by the input instead."""
    if network.takes(network.size):
        return config
    network.set_anchor_generator(replace(network.anchor_generator, strides="image"))
    return config.replace("anchors", strides="image")


def build_criterion(config: Config, network: Network, parts: UserParts = _NO_PARTS) -> Criterion:
    """The assigner and the losses for `network`, on its device."""
    class_loss = _class_loss(config, network.scheme.classes) if parts.class_loss is None else parts.class_loss
    if isinstance(class_loss, nn.Module) and any(weight.requires_grad for weight in class_loss.parameters()):
        raise DetectError("class_loss has weights to learn, which would be neither trained nor saved. Use a branch.")
    branch_losses = {name: branch.loss for name, branch in network.branches.items() if isinstance(branch, Branch)}
    return Criterion(_assigner(config), class_loss, _box_loss(config, parts), branch_losses).to(network.device)


def build_postprocess(config: Config, network: Network) -> Postprocess:
    """From `network`'s outputs to detections."""
    keys = config.eval
    return Postprocess(
        network.box_head.decode, keys.score_threshold, keys.nms_iou, keys.max_detections, keys.top_k, keys.box_voting
    )


def build_resize(config: Config) -> Resize:
    """How an image becomes the network's input."""
    return Resize(**config.data.resize_options)


def scoring_batch_size(config: Config, device: torch.device) -> int:
    """How many images validation and prediction take at once."""
    fitting = max(1, SCORED_PIXELS // math.prod(config.data.size))
    return config.eval.batch_size or min(fitting, 32 if device.type == "cuda" else 8)


def has_plain_vit(config: Config, parts: UserParts) -> bool:
    return parts.backbone is None and is_plain_vit(config.model.backbone)


def build_batches(
    config: Config,
    table: AnnotationTable,
    parts: UserParts = _NO_PARTS,
    cache_bytes: float = 0,
    device: torch.device = _CPU,
) -> "TrainingBatches":
    """The augmented batches of a table that is ready for training on `device`."""
    from detect.loading.augment import Augment  # Prediction never needs albumentations, which is slow to import.
    from detect.loading.loader import TrainingBatches

    train, model = config.train, config.model
    has_frozen_vit = has_plain_vit(config, parts) and model.starts_trained and not train.vit_blocks
    # On a GPU the ViT is cheap, and tokens from a file could not be part of a CUDA graph.
    stride = TOKEN_STRIDE if train.cache_tokens and has_frozen_vit and device.type != "cuda" else None
    augment = Augment(build_resize(config), **config.augment_options, extra=parts.augment or (), origin_stride=stride)
    return TrainingBatches(table, augment, config.data.use_difficult, cache_bytes, config.train.balance_classes)


def build_progressive_resizing(config: Config, network: Network) -> ProgressiveResizing:
    """The input's size along the run."""
    # A run that may stop early must be fit to use at any time.
    start_scale = 1.0 if config.train.patience else config.train.start_scale
    return ProgressiveResizing(config.training_size, start_scale, network.takes)


def build_optimizer(config: Config, network: Network) -> torch.optim.Optimizer:
    """Freeze what the config says, and make a fused optimiser for the rest. Its groups carry their `peak_lr`."""
    train, rate_scales = config.train, {}
    if config.model.starts_trained:
        if isinstance(network.backbone, ViTBackbone):
            for weight, depth in network.backbone.depths().items():
                weight.requires_grad_(max(depth, 1) <= train.vit_blocks)
                rate_scales[weight] = train.layer_decay**depth
        freeze(network, train.freeze_to_stride, train.freeze_norm, train.freeze_depthwise)
        backbone_lr = train.lr * train.backbone_lr_scale
    else:
        freeze(network, to_stride=0, norm=train.freeze_norm, depthwise=False)
        backbone_lr = train.lr
    muon = train.optimizer == "muon"
    groups = parameter_groups(network, train.lr, backbone_lr, train.weight_decay, muon, rate_scales)
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, train.lr, train.momentum, fused=True)
    kind = MuonAdamW if muon else torch.optim.AdamW
    return kind(groups, train.lr, (train.momentum, 0.999), fused=True)


def _backbone(config: Config, parts: UserParts, pretrained: bool) -> Backbone:
    model = config.model
    if parts.backbone is not None:
        # A copy, since training and loading change layers, and the user may pass the same module again.
        return ModuleBackbone(copy.deepcopy(parts.backbone), config.training_size)
    weights, detail_weights = (model.backbone_weights, model.detail_weights) if pretrained else (None, None)
    arguments = model.backbone, config.training_size, pretrained and model.pretrained, weights
    if is_plain_vit(model.backbone):
        return ViTBackbone(*arguments, detail_weights)
    return TimmBackbone(*arguments, drop_path=config.train.drop_path)


def _neck(config: Config, backbone: Backbone, levels: int) -> Neck:
    if config.model.neck == "ssd":
        return SSDNeck(backbone.channels, config.model.channels, config.data.size, levels)
    return FeaturePyramid(backbone.channels, config.model.channels, levels)


def _head(config: Config, neck: Neck, anchors: AnchorGenerator, bias: Tensor, decode: Callable[..., Tensor]) -> Head:
    model = config.model
    if model.head == "ssd":
        return SSDHead(neck.channels, anchors.per_cell, bias, decode)
    return RetinaNetHead(neck.channels, anchors.per_cell, bias, decode, model.channels, model.tower_depth, model.norm)


def _branches(config: Config, parts: UserParts) -> dict[str, Branch]:
    taken = (*_TAKEN_NAMES, "dfl") if _edges(config) else _TAKEN_NAMES
    branches = dict(parts.branches or {})
    for name, branch in branches.items():
        if not isinstance(branch, Branch):
            raise DetectError(f"branches[{name!r}] must be a detect.modeling.branch.Branch.")
        if not name.isidentifier() or name.partition("_")[0] in taken:
            raise DetectError(f"A branch's name must be a word other than {', '.join(taken)}; not {name!r}.")
    return copy.deepcopy(branches)


def _box_coder(config: Config) -> BoxCoder:
    return BoxCoder(config.anchors.variances)


def _edges(config: Config) -> EdgeDistribution | None:
    return EdgeDistribution() if config.model.box_coding == "distribution" else None


def _assigner(config: Config) -> Assigner:
    if config.matcher.kind == "atss":
        return ATSSAssigner(tuple(ATSS_CELLS * len(level) for level in config.anchors.shapes(config.data.size)))
    return IoUAssigner(config.matcher.background_iou, config.matcher.positive_iou)


def _class_loss(config: Config, classes: Sequence[str]) -> nn.Module:
    loss = config.loss
    for name in loss.class_weights.keys() - set(classes):
        raise DetectError(f"loss.class_weights names {name!r}, which is not a class here.{suggest(name, classes)}")
    weights = [loss.class_weights.get(name, 1.0) for name in classes] if loss.class_weights else None
    if loss.classification == "softmax_ce":
        return losses.SoftmaxCrossEntropyLoss(loss.neg_pos_ratio, class_weights=weights)
    if loss.classification == "quality_focal":
        return losses.QualityFocalLoss(loss.gamma, class_weights=weights)
    focal = losses.SigmoidFocalLoss if loss.classification == "sigmoid_focal" else losses.SoftmaxFocalLoss
    return focal(loss.gamma, loss.alpha, class_weights=weights)


def _box_loss(config: Config, parts: UserParts) -> BoxLoss:
    loss, coder = config.loss, _box_coder(config)
    if parts.box_loss is not None:
        return BoxLoss(parts.box_loss, coder, on_boxes=True, weight=loss.box_weight, edges=_edges(config))
    beta = loss.box_beta or BOX_BETA / coder.variances[0]
    functions: dict[str, Callable[..., Tensor]] = {
        "log_cosh": partial(losses.log_cosh_loss, beta=beta),
        "xtanh": partial(losses.xtanh_loss, beta=beta),
        "xsigmoid": partial(losses.xsigmoid_loss, beta=beta),
        "smooth_l1": partial(F.smooth_l1_loss, beta=beta),
        "l1": F.l1_loss,
        "mse": F.mse_loss,
        **_IOU_LOSSES,
    }
    function = partial(functions[loss.box], reduction="sum")
    return BoxLoss(function, coder, on_boxes=loss.box in _IOU_LOSSES, weight=loss.box_weight, edges=_edges(config))
