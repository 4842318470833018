import json
import shutil

import pytest
import torch
from PIL import Image

import detect
from detect.api.prepare import resolve
from detect.api.starting_weights import starting_network
from detect.cli import main
from detect.config import Config, load_config
from detect.config.recipes import SHIPPED
from detect.data.dataset import load_dataset
from detect.runs.checkpoint import Checkpoint
from detect.user_parts import UserParts
from detect.weights import STARTER_DATA, STARTER_FILE
from tools import make_starter


def settled(data, **keys):
    return resolve(load_config(overrides={key.replace("__", "."): value for key, value in keys.items()}), data)


def test_the_file_is_small_and_is_of_its_recipe_and_of_the_default_network():
    assert STARTER_FILE.stat().st_size < 10e6
    stored, recipe = load_config(stored=[("", Checkpoint.load("starter").config)]), load_config("starter.yaml")
    assert stored.model == recipe.model == Config().model.model_copy(update={"init": None})
    assert stored.train == recipe.train and stored.data.root is None


def test_what_it_learnt_from_is_recorded_as_in_its_weights(tmp_path):
    assert make_starter.main([str(STARTER_FILE), str(tmp_path / "again.pt")]) == 0
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(STARTER_DATA.read_bytes())


@pytest.mark.parametrize(("keys", "init"), [({}, "starter"), ({"model.channels": 32}, None)])
def test_check_says_what_training_would(shapes, capsys, keys, init):
    checked = detect.check(None, {"data.root": shapes, **keys}, contact_sheet=False)
    assert checked.config.model.init == init and "starter" in checked.plan[-1]
    capsys.readouterr()
    settled(load_dataset(shapes), **keys)
    assert capsys.readouterr().out.splitlines() == [f"Plan: {line}" for line in checked.plan]


@pytest.mark.parametrize("classification", ["quality_focal", "softmax_ce"])
def test_own_data_starts_from_it(shapes, classification):
    data = load_dataset(shapes)
    config = settled(data, loss__classification=classification)
    assert config.model.init == "starter"
    weights, starter = starting_network(config, data.classes, UserParts()).state_dict(), Checkpoint.load("starter")
    differing = {key for key, value in starter.model.items() if not torch.equal(value.float(), weights[key])}
    assert differing == {"class_head.outputs.0.weight", "class_head.outputs.0.bias"}


@pytest.mark.parametrize(
    "keys",
    [
        {"model__channels": 32},
        {"model__box_coding": "deltas"},
        {"model__pretrained": False},
        {"model__backbone_weights": "mine.safetensors"},
        {"model__init": None},
        {"anchors__kind": "retinanet"},
        {"anchors__sizes": [48, 96, 192]},
    ],
)
def test_another_network_does_not(shapes, keys):
    assert settled(load_dataset(shapes), **keys).model.init is None


def test_no_voc_recipe_does():
    recipes = list(SHIPPED.glob("voc_*.yaml"))
    assert recipes and all(load_config(recipe).model.init is None for recipe in recipes)


def test_voc_s_classes_do_not(shapes):
    data = load_dataset(shapes)
    voc = [name.upper() for name in Checkpoint.load("starter").classes]
    assert settled(data.with_classes([*data.classes, *voc])).model.init is None
    assert settled(data.with_classes([*data.classes, *voc[:5]])).model.init == "starter"


def test_voc_s_photos_do_not_even_when_re_encoded(real_data, tmp_path):
    for split, names in {"train": ["000005", "000007"], "val": ["000009", "000012"]}.items():
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        for name in names:
            photo = Image.open(real_data / f"VOCdevkit/VOC2007/JPEGImages/{name}.jpg")
            photo.resize((300, 240)).save(tmp_path / f"images/{split}/{name}.png")
            (tmp_path / f"labels/{split}/{name}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    assert settled(load_dataset(tmp_path)).model.init is None


def test_it_predicts_before_any_training(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(real_data / "VOCdevkit/VOC2007/JPEGImages/000012.jpg", "car.jpg")
    found = detect.Detector.load("starter", "cpu")("car.jpg")
    assert found.names == ["car"] and found.boxes[0] == pytest.approx([155, 96, 351, 270], abs=20)
    assert main(["predict", "--checkpoint", "starter", "car.jpg"]) == 0
    assert (tmp_path / "runs/predict/car.jpg").exists()
