"""The one place where config becomes objects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import ops

from detect import losses
from detect.boxes import BoxCoder
from detect.config import Config
from detect.errors import DetectError, suggest
from detect.modeling.anchors import AnchorGenerator
from detect.modeling.atss import AdaptiveMatcher
from detect.modeling.backbone import Backbone
from detect.modeling.criterion import BoxLoss, Criterion
from detect.modeling.heads import Head, RetinaNetHead, SSDHead
from detect.modeling.matcher import Matcher
from detect.modeling.neck import FeaturePyramid, SSDNeck
from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess
from detect.modeling.scheme import Scheme, SigmoidScheme, SoftmaxScheme
from detect.resize import Resize

BOX_BETA = 0.11  # about the size of a matched anchor's error, in RetinaNet's coding
ATSS_CELLS = 9  # of each level, whose anchors are an object's candidates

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


def build_scheme(config: Config, classes: Sequence[str]) -> Scheme:
    return _SCHEMES[config.loss.classification](tuple(classes))  # type: ignore[abstract]


def build_network(config: Config, classes: Sequence[str], *, pretrained: bool = False) -> Network:
    """The network, on the CPU. Unless `pretrained`, nothing is fetched or read and all its weights are random."""
    model, size = config.model, config.data.size
    scheme = build_scheme(config, classes)
    anchors = AnchorGenerator(config.anchors.shapes(size), config.anchors.strides, config.anchors.offset)
    weights = model.backbone_weights if pretrained else None
    backbone = Backbone(model.backbone, size, pretrained and model.pretrained, weights)
    levels = len(anchors.shapes)
    neck = (
        FeaturePyramid(backbone.channels, model.channels, levels)
        if model.neck == "fpn"
        else SSDNeck(backbone.channels, model.channels, size, levels)
    )

    def head(bias: Tensor) -> Head:
        if model.head == "ssd":
            return SSDHead(neck.channels, anchors.per_cell, bias)
        return RetinaNetHead(neck.channels, anchors.per_cell, bias, model.channels, model.tower_depth)

    try:
        return Network(backbone, neck, head(scheme.prior_bias()), head(torch.zeros(4)), scheme, anchors, size)
    except (AssertionError, RuntimeError) as error:
        raise DetectError(
            f"model.backbone {model.backbone!r} cannot take a data.image_size of {size[0]} x {size[1]}: {error}"
        ) from error


def with_fitting_strides(config: Config, network: Network) -> Config:
    """Where the listed strides were meant for another input size, space the anchors by the input instead."""
    if network.strides_fit():
        return config
    network.place_anchors(replace(network.anchor_generator, strides="image"))
    return config.replace("anchors", strides="image")


def build_criterion(config: Config, classes: Sequence[str]) -> Criterion:
    return Criterion(_matcher(config), _class_loss(config, classes), _box_loss(config))


def build_resize(config: Config) -> Resize:
    return Resize(config.data.size, config.data.resize == "pad", config.data.settled_pixel_range)


def build_postprocess(config: Config) -> Postprocess:
    keys = config.eval
    coder = BoxCoder(config.anchors.variances)
    return Postprocess(coder, build_resize(config), keys.score_threshold, keys.nms_iou, keys.max_detections, keys.top_k)


def _matcher(config: Config) -> Matcher:
    if config.matcher.kind == "atss":
        return AdaptiveMatcher(nearest=[ATSS_CELLS * len(level) for level in config.anchors.shapes(config.data.size)])
    return Matcher(config.matcher.background_iou, config.matcher.positive_iou)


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


def _box_loss(config: Config) -> BoxLoss:
    loss, variances = config.loss, config.anchors.variances
    beta = loss.box_beta or BOX_BETA / variances[0]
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
    return BoxLoss(function, BoxCoder(variances), on_boxes=loss.box in _IOU_LOSSES, weight=loss.box_weight)
