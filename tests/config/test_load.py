from pathlib import Path

import pytest
import yaml

from detect.config import Config, load_config, parse_overrides
from detect.config.keys import describe_keys
from detect.config.load import config_layers, keys_set_by_user, merge_layers
from detect.config.recipes import SHIPPED
from detect.config.unused_keys import unused_key_notes
from detect.errors import DetectError

CLEAN = "train:\n  lr: 0.0001\ndata:\n  root: photos\n"


def load(tmp_path, content, words=()):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(path, parse_overrides(words))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "train.lr: 1E-4\ndata.root: 'photos'\nloss:\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    config = load(tmp_path, content)
    assert config == load(tmp_path, CLEAN)
    assert config.train.lr == 1e-4


def test_home_folder_is_expanded(tmp_path):
    assert load(tmp_path, "data: {root: ~/photos}").data.root == Path.home() / "photos"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("train: {epocs: 3}", ["'train.epocs'", "'train.epochs'"]),
        ("lr: 0.1", ["'lr'", "'train.lr'"]),
        ("loss: {box: logcosh}", ["loss.box", "Did you mean 'log_cosh'"]),
        ("train:\n  lr: 1\n  lr: 2", ["'lr'", "repeated", "line 3"]),
        ("train.lr: 1\ntrain: {lr: 2}", ["'train.lr'", "repeated"]),
        ("train: {lr: -1}", ["train.lr", "greater than 0"]),
        ("train: {lr: nan}", ["train.lr", "finite"]),
        ("loss: {alpha: 2}", ["loss.alpha", "less than or equal to 1"]),
        ("matcher: {background_iou: 0.7}", ["matcher.background_iou"]),
        ("anchors: {kind: sd}", ["anchors.kind", "'ssd'"]),
        ("train: 3", ["train is a group"]),
        ("- a\n- b", ["key: value"]),
        ("train: [", ["not valid YAML"]),
        ("seed: !!python/object/apply:os.getpid []", ["not valid YAML"]),
        ("seed: " + "[" * 5000, ["nested too deeply"]),
        ("a: &a [1]\nb: [" + "*a," * 30 + "]", ["aliases"]),
        ("#" * 1_000_001, ["too large"]),
        ("extends: voc_focl.yaml", ["'voc_focal.yaml'"]),
        ("extends: mine.yaml", ["circle"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_name_the_file_and_the_key(tmp_path, content, words):
    with pytest.raises(DetectError) as caught:
        load(tmp_path, content)
    for word in ["mine.yaml", *words]:
        assert word in str(caught.value)


def test_a_longer_circle(tmp_path):
    (tmp_path / "other.yaml").write_text("extends: mine.yaml")
    with pytest.raises(DetectError, match=r"circle.*mine.*other.*mine"):
        load(tmp_path, "extends: other.yaml")


def test_a_file_may_extend_the_shipped_recipe_of_its_own_name(tmp_path):
    (tmp_path / "voc_focal.yaml").write_text("extends: voc_focal.yaml\nseed: 5")
    assert load_config(tmp_path / "voc_focal.yaml") == load_config("voc_focal.yaml", {"seed": 5})


def test_the_later_word_wins_and_text_stays_text():
    words = ["train.lr=1", "output=[a] b: #c", "data.root=007", "train.lr=2e-3", "data.image_size=[128,96]"]
    config = load_config(overrides=parse_overrides([*words, "loss.alpha=null", "model.pretrained=no"]))
    assert (config.train.lr, config.data.size, config.loss.alpha) == (2e-3, (128, 96), None)
    assert (config.output, config.data.root, config.model.pretrained) == (Path("[a] b: #c"), Path("007"), False)


def test_class_weights_keep_their_names(tmp_path):
    config = load(tmp_path, "loss: {class_weights: {no: 2, 1: 3}}", ["loss.class_weights.a.b=4"])
    assert config.loss.class_weights == {"no": 2, "1": 3, "a.b": 4}


def test_another_root_keeps_the_recipes_splits_only_if_it_has_them_and_never_downloads(tmp_path):
    recipe = load_config("voc_focal.yaml").data
    assert recipe.if_missing == "download_voc"
    own = load_config("voc_focal.yaml", {"data.root": tmp_path}).data
    assert (own.train, own.val, own.if_missing) == ([], [], "error")
    (tmp_path / "VOC2007").mkdir()
    copy = load_config("voc_focal.yaml", {"data.root": tmp_path}).data
    assert (copy.train, copy.val, copy.if_missing) == (recipe.train, recipe.val, "error")


def test_voc_ce_changes_one_key():
    assert load_config("voc_ce.yaml") == load_config("voc_focal", {"loss.classification": "softmax_ce"})


@pytest.mark.parametrize("recipe", sorted(path.name for path in SHIPPED.glob("*.yaml")))
def test_a_recipe_survives_being_written_out(tmp_path, recipe):
    config = load_config(recipe)
    assert (config == Config()) == (recipe == "default.yaml")
    assert load(tmp_path, yaml.safe_dump(config.model_dump(mode="json"))) == config


def test_every_key_has_help():
    assert [key for key, (_, text) in describe_keys().items() if not text] == []


def test_a_key_means_the_same_in_a_file_and_on_the_command_line(tmp_path):
    assert load(tmp_path, "data.root: x") == load_config(None, {"data.root": "x"})
    assert load(tmp_path, "extends: default.yaml\ndata.root: x") == load_config(None, {"data.root": "x"})


def test_another_optimiser_or_kind_of_anchor_drops_the_values_meant_for_the_last(tmp_path):
    stored = yaml.safe_dump(Config().model_dump(mode="json"))
    for content in ("", stored):
        config = load(tmp_path, content, ["train.optimizer=adamw", "anchors.kind=retinanet"])
        assert (config.train.lr, config.train.backbone_lr_scale, len(config.anchors.shapes((64, 64))[0])) == (
            1e-3,
            0.1,
            9,
        )
    assert load(tmp_path, stored, ["train.optimizer=adamw", "train.lr=0.3"]).train.lr == 0.3


def notes(cfg, overrides=None):
    layers = config_layers(cfg, overrides)
    return unused_key_notes(merge_layers(layers), keys_set_by_user(layers))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("loss.alpha", 0.25),
        ("loss.neg_pos_ratio", 2),
        ("loss.box_beta", 1),
        ("matcher.positive_iou", 0.6),
        ("matcher.background_iou", 0.3),
        ("anchors.fit", True),
        ("anchors.per_cell", [4, 6, 6, 6, 4, 4]),
        ("train.decay_at", [0.5]),
    ],
)
def test_a_key_with_no_effect_gets_a_line_whose_advice_works(tmp_path, key, value):
    (tmp_path / "mine.yaml").write_text(f"{key}: {value}")
    [line] = notes(None, {key: value})
    assert line.startswith(f"{key} has no effect") and notes(tmp_path / "mine.yaml") == [line]
    advice = line.partition("It counts with ")[2].split()[0].rstrip(",.")
    assert notes(None, {key: value} | parse_overrides([advice])) == []


def test_shipped_recipes_and_stored_configs_get_no_such_line(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(Config().model_dump(mode="json")))
    assert notes(tmp_path / "config.yaml") == notes("voc_ssd300.yaml", {"loss.box": "giou"}) == []


def test_a_config_of_a_later_format_is_refused(tmp_path):
    with pytest.raises(DetectError, match="format version 99.*Upgrade"):
        load(tmp_path, "format_version: 99")
