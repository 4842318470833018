import pytest
import torch

import detect
from detect.api.prepare import training_config
from detect.build import build_network
from detect.config import load_config
from detect.runs.checkpoint import Checkpoint
from detect.user_parts import UserParts

KEYS = {"model.backbone": "test_convnext", "model.init": None, "data.image_size": 64}


@pytest.mark.parametrize("rate", [0, 0.5])
def test_blocks_are_skipped_in_training_alone(rate):
    network = build_network(load_config(overrides=KEYS | {"train.drop_path": rate}), ["a"], pretrained=False)
    images = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8).expand(32, -1, -1, -1)
    with torch.no_grad():
        for name, weight in network.backbone.named_parameters():
            if name.endswith("gamma"):  # An untrained block adds next to nothing.
                weight.fill_(1)
        training, predicting = (network.train(mode).backbone(images)[-1].std(0).max() for mode in (True, False))
    assert predicting < 1e-6 and (training > 1e-4) == bool(rate)


def test_a_run_resumes_exactly(tiny, tmp_path):
    def stop(row):
        raise InterruptedError

    keys = tiny | KEYS | {"train.drop_path": 0.5, "train.epochs": 2}
    whole = detect.train(None, keys | {"output": tmp_path / "whole"})
    with pytest.raises(InterruptedError):
        detect.train(None, keys | {"output": tmp_path / "stopped"}, on_epoch=stop)
    weights = [Checkpoint.load(run.output / "last.pt").model for run in (whole, detect.resume(tmp_path / "stopped"))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_recipes_rate_does_not_reach_another_backbone(tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("train.drop_path: 0.3")
    assert load_config(recipe).train.drop_path == 0.3
    assert load_config(recipe, {"model.backbone": "densenet121"}).train.drop_path == 0
    assert load_config(recipe, {"model.backbone": "resnet18", "train.drop_path": 0.1}).train.drop_path == 0.1


def test_a_plain_vit_is_said_to_have_none():
    notes = training_config(None, KEYS | {"model.backbone": "test_vit", "train.drop_path": 0.1}, UserParts())[2]
    assert notes == ["train.drop_path has no effect here. It counts with a model.backbone that is not a plain ViT."]
