import itertools

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from detect.build import build_criterion, build_network, build_postprocess
from detect.config import load_config
from detect.errors import DetectError
from detect.modeling.transfer import transfer_weights
from detect.structures.anchors import Anchors
from detect.structures.ground_truth import GroundTruth

SCHEMES = ["sigmoid_focal", "quality_focal", "softmax_ce", "softmax_focal"]
CLASSES = ["a", "b", "c"]


def small(**keys):
    base = {"model.backbone": "test_resnet", "model.channels": 16, "data.image_size": [96, 70]}
    return load_config("retinanet.yaml", {**base, **{key.replace("__", "."): value for key, value in keys.items()}})


def objects(count):
    boxes = [np.array([[10, 10, 50, 40]] * count).reshape(-1, 4), np.zeros((0, 4))]
    return GroundTruth.gather(boxes, [np.full(count, 2), np.zeros(0)])


def criterion_for(**keys):
    config = small(**keys)
    return build_criterion(config, build_network(config, CLASSES))


def one_level(boxes):
    return Anchors(boxes, [len(boxes)])


def terms(criterion, logits, deltas, targets):
    return list(criterion({"logits": logits, "deltas": deltas}, targets).values())


@pytest.mark.parametrize(
    ("scheme", "neck", "head", "kind", "assigner"),
    list(
        itertools.product(
            SCHEMES, ["fpn", "ssd"], ["retinanet", "ssd"], ["retinanet", "ssd", "single"], ["iou", "atss"]
        )
    ),
)
def test_every_combination_of_parts_with_and_without_objects(scheme, neck, head, kind, assigner):
    keys = {"model__neck": neck, "model__head": head, "anchors__kind": kind, "matcher__kind": assigner}
    config = small(loss__classification=scheme, **keys)
    network = build_network(config, CLASSES)
    criterion, anchors = build_criterion(config, network), network.anchors()
    for count in (0, 1):
        outputs = network(torch.randint(256, (2, 3, 70, 96), dtype=torch.uint8))
        assert outputs["logits"].shape == (2, len(anchors.boxes), 4 if "softmax" in scheme else 3)
        assert outputs["deltas"].shape == (2, len(anchors.boxes), 4)
        targets = criterion.assign(anchors, objects(count))
        assert set(targets.classes[targets.classes > 0].tolist()) == ({3} if count else set())
        losses = criterion(outputs, targets)
        assert losses["class_loss"] > 0
        assert (losses["box_loss"] > 0) == bool(count)
        # Several processes wait for a gradient on every weight, objects or not.
        gradients = torch.autograd.grad(sum(losses.values()), list(network.parameters()))
        assert all(gradient.isfinite().all() for gradient in gradients)

    # Outputs that say just what the targets ask for must come back as the object, in the original's pixels.
    logits, deltas = outputs["logits"].detach(), outputs["deltas"].detach()
    logits.flatten(0, 1)[targets.positives, -1] = 20
    deltas.flatten(0, 1)[targets.positives] = criterion.box_loss.coder.encode(targets.boxes, targets.anchors)
    postprocess = build_postprocess(config.replace("eval", score_threshold=0.5), network)
    found, nothing = postprocess(network.scores({"logits": logits}), deltas, anchors, [(96, 70)] * 2, [(192, 70)] * 2)
    torch.testing.assert_close(found.boxes, torch.tensor([[20.0, 10, 100, 40]]), atol=1e-3, rtol=0)
    assert (found.labels.tolist(), nothing.boxes.shape) == ([2], (0, 4))


@pytest.mark.parametrize("box", ["log_cosh", "xtanh", "xsigmoid", "smooth_l1", "l1", "mse", "giou", "diou", "ciou"])
def test_each_box_loss_is_zero_with_no_objects_and_for_perfect_boxes(box):
    criterion = criterion_for(loss__box=box)
    anchors = torch.tensor([[12.0, 8, 48, 44], [60, 60, 70, 70]])
    deltas = torch.ones(2, 2, 4)
    assert terms(criterion, torch.zeros(2, 2, 3), deltas, criterion.assign(one_level(anchors), objects(0)))[1] == 0
    targets = criterion.assign(one_level(anchors), objects(1))
    assert terms(criterion, torch.zeros(2, 2, 3), deltas, targets)[1] > 0.1
    deltas[0, 0] = criterion.box_loss.coder.encode(objects(1).boxes[0], anchors[0])
    assert terms(criterion, torch.zeros(2, 2, 3), deltas, targets)[1] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("scheme", "each"), [("sigmoid_focal", 0.01), ("softmax_ce", 0.01 / 3)])
def test_the_prior(scheme, each):
    scheme = build_network(small(loss__classification=scheme), CLASSES).scheme
    assert scheme.scores(scheme.prior_bias()).tolist() == pytest.approx([each] * 3)


def test_quality_focal_loss_is_least_when_the_score_is_the_boxs_iou():
    criterion = criterion_for(loss__classification="quality_focal")
    anchors, deltas = torch.tensor([[10.0, 10, 50, 34]]), torch.zeros(2, 1, 4)  # an IoU of 0.8
    logits = torch.full((2, 1, 3), -30.0)
    logits[0, 0, 2] = torch.tensor(0.8).logit()
    targets = criterion.assign(one_level(anchors), objects(1))
    assert terms(criterion, logits, deltas, targets)[0] < 1e-9
    assert terms(criterion, logits, deltas + 0.1, targets)[0] > 1e-3


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_the_backbone_gives_timms_features(layout):
    backbone = build_network(small(model__backbone="convnext_atto"), CLASSES).backbone
    theirs = timm.create_model("convnext_atto", features_only=True)
    for name, weight in backbone.named_parameters():
        if name.endswith("gamma"):  # they start near 0, which would hide the blocks
            weight.data.fill_(1)
    theirs.load_state_dict(backbone.body.state_dict())
    images = torch.randn(2, 3, 64, 96).contiguous(memory_format=layout)
    torch.testing.assert_close(backbone.body(images), theirs(images), atol=1e-4, rtol=1e-4)


def test_class_weights_go_by_name():
    anchors, deltas = torch.tensor([[10.0, 10, 50, 40]]), torch.zeros(2, 1, 4)
    logits = torch.tensor([[[-30.0, -30, 0]], [[-30, -30, -30]]])

    def loss(weights):
        criterion = criterion_for(loss__class_weights=weights)
        return terms(criterion, logits, deltas, criterion.assign(one_level(anchors), objects(1)))[0].item()

    assert loss({"c": 3}) == pytest.approx(3 * loss({}))
    assert loss({"a": 3}) == pytest.approx(loss({}))
    with pytest.raises(DetectError, match="'cc'.*Did you mean 'c'"):
        loss({"cc": 3})


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "test_convnext", "test_efficientnet"])
def test_unusual_backbones(name):
    network = build_network(small(model__backbone=name, data__image_size=[128, 96]), CLASSES)
    assert network.anchors().level_sizes[:3] == [16 * 12 * 9, 8 * 6 * 9, 4 * 3 * 9]


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet81", "Did you mean 'resnet"), ("mixer_s32_224", "strides"), ("hf-hub:a/b", "not a timm")],
)
def test_unusable_backbones(name, message):
    with pytest.raises(DetectError, match=message):
        build_network(small(model__backbone=name), CLASSES)


def test_backbone_weights_from_a_file(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "w.safetensors")
    network = build_network(small(model__backbone_weights=tmp_path / "w.safetensors"), CLASSES, pretrained=True)
    assert torch.equal(network.backbone.body.layer4[0].conv1.weight, weights["layer4.0.conv1.weight"])


@pytest.mark.parametrize("scheme", ["sigmoid_focal", "softmax_ce"])
@pytest.mark.parametrize("head", ["retinanet", "ssd"])
def test_classes_of_the_same_name_keep_their_outputs(scheme, head):
    config = small(loss__classification=scheme, model__head=head)
    old, new = build_network(config, CLASSES).eval(), build_network(config, ["C", "new"]).eval()
    assert transfer_weights(new, old.state_dict(), old.scheme) == ["C"]
    images = torch.rand(1, 3, 70, 96) * 255
    (old_logits, old_deltas), (logits, deltas) = old(images).values(), new(images).values()
    torch.testing.assert_close(logits[..., -2], old_logits[..., -1])
    torch.testing.assert_close(deltas, old_deltas)
    assert not torch.allclose(logits[..., -1], old_logits[..., -2])
