import numpy as np
import pytest
import timm
import torch

import detect
from detect.api.export import export
from detect.api.prepare import training_config
from detect.build import build_network, build_optimizer
from detect.config import load_config
from detect.modeling.vit import ViTBackbone
from detect.user_parts import UserParts
from tests.inference.checkpoints import lively_checkpoint

IMAGES = torch.randint(0, 256, (2, 3, 64, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["test_vit3", "deit_tiny_distilled_patch16_224", "eva02_tiny_patch14_224"])
@pytest.mark.parametrize("size", [(96, 64), (75, 130)])
def test_any_shape_gives_maps_at_the_three_strides(name, size):
    backbone = ViTBackbone(name, (64, 64), pretrained=False)
    with torch.no_grad():
        shapes = [each.shape[1:] for each in backbone(torch.zeros(1, 3, size[1], size[0]))]
    assert shapes == [(n, size[1] // s, size[0] // s) for n, s in zip(backbone.channels, (8, 16, 32), strict=True)]


def test_a_vit_of_one_size():
    backbone = ViTBackbone("vit_relpos_small_patch16_224", (96, 64), pretrained=False)
    assert backbone(IMAGES)[1].shape[2:] == (4, 6) and not backbone.takes_any_size


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_the_tokens_are_timms(dtype, tolerance):
    backbone = ViTBackbone("test_vit", (96, 64), pretrained=False).eval()
    with torch.no_grad():
        tokens = backbone.body.forward_features((IMAGES - backbone.mean) / backbone.std)[:, 1:]
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            last = backbone(IMAGES)[1][:, -tokens.shape[2] :]
    torch.testing.assert_close(last.flatten(2).mT.float(), tokens, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("blocks", "learning"), [(0, []), (2, [4, 5]), (7, [0, 1, 2, 3, 4, 5])])
def test_frozen_blocks_and_rates_by_depth(tmp_path, blocks, learning):
    keys = {"model.backbone": "test_vit", "train.vit_blocks": blocks, "train.layer_decay": 0.5}
    for key, name in (("backbone_weights", "test_vit"), ("detail_weights", "convnext_atto")):
        keys[f"model.{key}"] = tmp_path / f"{name}.pth"
        torch.save(timm.create_model(name).state_dict(), keys[f"model.{key}"])
    config = load_config(overrides=keys | {"data.image_size": 64})
    network = build_network(config, ["a"], pretrained=True)
    groups, body = build_optimizer(config, network).param_groups, network.backbone.body
    rates = {weight: group["peak_lr"] for group in groups for weight in group["params"]}
    found = {at: rates[block.attn.qkv.weight] for at, block in enumerate(body.blocks) if block.attn.qkv.weight in rates}
    top = config.train.lr * config.train.backbone_lr_scale
    assert found == pytest.approx({at: top * 0.5 ** (6 - at) for at in learning})
    assert (body.pos_embed in rates) == (blocks == 7)
    assert body.forward_features(IMAGES.float()).requires_grad == bool(blocks)  # A frozen ViT builds no graph.


@pytest.mark.parametrize("scheme", ["sigmoid_focal", "softmax_ce"])
def test_it_trains(tiny, tmp_path, scheme):
    keys = {"model.backbone": "test_vit", "loss.classification": scheme, "train.epochs": 2, "train.lr": 1e-3}
    rows = []
    detect.train(None, tiny | keys | {"output": tmp_path / "run"}, on_epoch=rows.append)
    assert rows[1]["loss"] < rows[0]["loss"]


def test_its_export_takes_any_shape(tmp_path, shapes):
    keys = {"model.backbone": "test_vit", "data.resize": "fit", "data.image_size": 128, "augment.crop": 64}
    export(lively_checkpoint(tmp_path / "best.pt", keys, threshold=0.1), tmp_path / "model.onnx")
    image = np.random.default_rng(0).integers(0, 256, (70, 140, 3), np.uint8)
    ours, exported = (detect.Detector.load(tmp_path / name, "cpu")(image) for name in ("best.pt", "model.onnx"))
    assert len(ours)
    np.testing.assert_allclose(exported.scores[:5], ours.scores[:5], atol=1e-3)


def test_linear_layers_give_the_float64_product_without_gradients_too():
    layer = ViTBackbone("test_vit", (64, 64), pretrained=False).body.blocks[0].mlp.fc1
    values = torch.randn(2, 5, 3, layer.in_features, generator=torch.Generator().manual_seed(0)).transpose(1, 2)
    with torch.no_grad():
        layer.bias.normal_()
        torch.testing.assert_close(layer(values), (values.double() @ layer.weight.double().T + layer.bias).float())


@pytest.mark.parametrize(("key", "value"), [("train.cache_tokens", True), ("train.vit_blocks", 2)])
def test_a_key_for_vits_gets_a_line_under_another_backbone(key, value):
    *_, [line] = training_config(None, {key: value}, UserParts())
    assert line.startswith(f"{key} has no effect") and "plain ViT" in line
    assert training_config(None, {key: value, "model.backbone": "test_vit3"}, UserParts())[2] == []
