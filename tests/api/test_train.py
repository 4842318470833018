import itertools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import detect
from detect.api.prepare import resolve
from detect.cli import main
from detect.config import load_config
from detect.data.dataset import load_dataset
from detect.data.shapes import generate_shapes
from detect.engine.step import TrainStep
from detect.engine.validation import Validator
from detect.errors import DetectError
from detect.modeling.network import Network
from detect.runs.checkpoint import Checkpoint

BOX_LOSSES = ["log_cosh", "xtanh", "xsigmoid", "smooth_l1", "l1", "mse", "giou", "diou", "ciou"]


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def overfit(tiny, tmp_path_factory):
    """Overrides that learn four images by heart, and score the same four."""
    root = tmp_path_factory.mktemp("four") / "shapes"
    generate_shapes(root, train=4, val=0, side=64)
    shutil.move(root / "ImageSets/Main/val.txt", root / "empty")
    # Ten copies of each image in an epoch keep the saves few.
    names = (root / "ImageSets/Main/train.txt").read_text().split()
    for folder, suffix in (("Annotations", "xml"), ("JPEGImages", "jpg")):
        for name in names:
            for copy in range(10):
                shutil.copy(root / folder / f"{name}.{suffix}", root / folder / f"{name}_{copy}.{suffix}")
    (root / "ImageSets/Main/copies.txt").write_text("\n".join(f"{name}_{copy}" for name in names for copy in range(10)))
    sources = {"data.root": root, "data.train": "ImageSets/Main/copies.txt", "data.val": "ImageSets/Main/train.txt"}
    still = {"augment": {"flip": 0, "scale": 1, "color": 0}}
    return {**tiny, **sources, **still, "train.epochs": 12, "train.lr": 0.01, "eval.every": 12, "model.channels": 32}


@pytest.mark.parametrize(
    ("classification", "box"),
    [
        *(("sigmoid_focal", box) for box in BOX_LOSSES),
        ("softmax_ce", "log_cosh"),
        ("softmax_focal", "log_cosh"),
        ("quality_focal", "giou"),
    ],
)
def test_overfits_a_tiny_set(overfit, tmp_path, classification, box):
    keys = {**overfit, "loss.classification": classification, "loss.box": box, "output": tmp_path}
    result = detect.train(None if classification == "quality_focal" else "demo.yaml", keys)
    assert result.map > 0.95
    assert result.results["ap75"] > 0.8
    assert result.results["images_in_train_and_val"] == 4


@pytest.mark.parametrize(
    "key",
    [
        {"loss.classification": "sigmoid_focal"},
        {"loss.classification": "softmax_ce"},
        {"loss.box": "log_cosh"},
        {"loss.box": "xtanh"},
        {"loss.box": "xsigmoid"},
    ],
    ids=str,
)
def test_one_key_changes_a_loss_of_the_defaults(overfit, tmp_path, key):
    result = detect.train(None, {**overfit, **key, "output": tmp_path})
    assert result.map > 0.95 and result.results["ap75"] > 0.8


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_ssd_overfits_a_padded_oblong_input_in_each_precision(overfit, tmp_path, precision, device):
    if device.type == "cpu" and precision != "float32":
        pytest.skip("many CPUs only emulate half precision")
    parts = {"model.neck": "ssd", "model.head": "ssd", "anchors.kind": "ssd", "anchors.sizes": [12, 24, 48, 64]}
    keys = {"anchors.per_cell": [4, 6, 4], "data.image_size": [96, 72], "data.resize": "pad", "train.lr": 0.003}
    where = {"device": device.type, "train.precision": precision, "output": tmp_path}
    assert (
        detect.train("demo.yaml", {**overfit, **parts, **keys, **where, "loss.classification": "softmax_ce"}).map > 0.9
    )


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    return detect.train(None, {**tiny, "train.epochs": 10, "output": tmp_path_factory.mktemp("run")})


def test_the_run_folder(run):
    names = {path.name for path in run.output.iterdir()}
    assert {"config.yaml", "metrics.jsonl", "last.pt", "best.pt", "results.json", "report.html"} <= names
    history = rows(run.output)
    assert [row["epoch"] for row in history] == list(range(1, 11))
    assert all(row["val_loss"] > 0 for row in history)
    assert json.loads((run.output / "results.json").read_text())["map"] == history[-1]["map"] == run.map > 0
    curve = EventAccumulator(str(run.output)).Reload().Scalars("map")
    assert [point.value for point in curve] == pytest.approx([row["map"] for row in history])


def test_eval_repeats_the_final_score_and_its_files_do_too(run, tiny, tmp_path):
    assert detect.evaluate(run.output / "last.pt", {"device": "cpu"}, save_detections=tmp_path / "out").map == run.map
    again = detect.evaluate(
        detections=tmp_path / "out", overrides={"data.root": tiny["data.root"], "eval.metric": "voc12"}
    )
    assert again.map == pytest.approx(run.map, abs=1e-3)


def test_the_stored_config_repeats_the_run_and_another_seed_does_not(run, tmp_path):
    weights = Checkpoint.load(run.output / "last.pt").model
    for seed in (0, 1):
        again = detect.train(run.output / "config.yaml", {"output": tmp_path / str(seed), "seed": seed})
        other = Checkpoint.load(again.output / "last.pt").model
        assert all(torch.equal(weights[key], other[key]) for key in weights) == (seed == 0)


def test_a_new_run_never_overwrites(run, tiny, tmp_path, monkeypatch):
    with pytest.raises(DetectError, match="already holds a run"):
        detect.train(None, {**tiny, "output": run.output})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(DetectError, match="would overwrite"):
        detect.train(None, {**tiny, "output": "."})
    folders = [detect.train(None, {**tiny, "train.epochs": 1}).output.as_posix() for _ in range(2)]
    assert folders == ["runs/shapes", "runs/shapes-2"]


def test_init_takes_the_architecture_and_the_weights(run, tiny, tmp_path):
    keys = {key: value for key, value in tiny.items() if not key.startswith(("model.", "anchors."))}
    keys |= {"model.init": run.output / "last.pt", "train.epochs": 1, "train.lr": 1e-9, "train.freeze_norm": True}
    assert detect.train(None, {**keys, "output": tmp_path / "a"}).map == pytest.approx(run.map, abs=1e-3)
    with pytest.raises(DetectError, match="another architecture"):
        detect.train(None, {**keys, "model.channels": 32, "output": tmp_path / "b"})


def test_init_keeps_the_matcher_that_its_anchors_need(run, tiny, tmp_path):
    keys = {**tiny, "model.init": run.output / "last.pt", "train.epochs": 1, "output": tmp_path}
    config = load_config(detect.train("demo.yaml", keys).output / "config.yaml")
    assert (config.matcher.kind, config.anchors.kind, config.loss.box) == ("atss", "single", "log_cosh")


def test_badly_matched_anchors_are_fitted_and_stored(tiny, tmp_path, capsys):
    detect.train("demo.yaml", {**tiny, "anchors.sizes": [100, 200, 400], "train.epochs": 1, "output": tmp_path})
    assert "Fitted" in capsys.readouterr().out
    sizes = Checkpoint.load(tmp_path / "best.pt").config["anchors"]["sizes"]
    assert sizes[0] < 25
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["anchors"]["sizes"] == sizes


def test_a_made_split_outlasts_changes_to_the_data(tiny, tmp_path):
    root = shutil.copytree(tiny["data.root"], tmp_path / "data", ignore=shutil.ignore_patterns("ImageSets"))
    result = detect.train(None, {**tiny, "data.root": root, "train.epochs": 8, "output": tmp_path / "run"})
    held_out = (result.output / "split/val.txt").read_text().split()
    for image in [path for path in root.glob("JPEGImages/*") if f"JPEGImages/{path.name}" not in held_out][::2]:
        image.unlink()
        (root / "Annotations" / f"{image.stem}.xml").unlink()
    assert detect.evaluate(result.output / "last.pt", {"device": "cpu"}).map == result.map > 0


def test_early_stopping(tiny, tmp_path):
    keys = {"train.epochs": 15, "train.patience": 2, "train.lr": 1e-12, "train.freeze_norm": True}
    result = detect.train(None, {**tiny, **keys, "train.precision": "float32", "output": tmp_path})
    assert result.results["epochs"] == len(rows(tmp_path)) == 3


def test_an_image_that_breaks_in_mid_run_is_skipped_in_training_and_an_error_in_scoring(
    tiny, tmp_path, monkeypatch, capsys
):
    step = TrainStep.__call__
    for split in ("train", "val"):
        root = shutil.copytree(tiny["data.root"], tmp_path / split)
        victim = root / f"JPEGImages/{split}_0003.jpg"
        monkeypatch.setattr(TrainStep, "__call__", lambda *args, path=victim: (path.write_bytes(b""), step(*args))[1])
        keys = {**tiny, "data.root": root, "output": tmp_path / f"{split}_run"}
        if split == "train":
            assert detect.train(None, keys).results["epochs"] == 3
            assert capsys.readouterr().out.count(victim.name) == 1
        else:
            with pytest.raises(DetectError, match=victim.name):
                detect.train(None, keys)


def test_a_run_that_diverges_stops_with_the_cause_and_finite_checkpoints(tiny, tmp_path):
    keys = {"train.optimizer": "sgd", "train.lr": 1e12, "train.clip_grad_norm": None, "train.epochs": 10}
    with pytest.raises(DetectError, match=r"(?s)loss was not finite.*train_\d+\.jpg.*train\.lr"):
        detect.train(None, {**tiny, **keys, "output": tmp_path})
    assert sum(row["skipped_steps"] for row in rows(tmp_path)) > 10
    for name in ("last.pt", "best.pt"):
        assert all(value.isfinite().all() for value in Checkpoint.load(tmp_path / name).model.values())


def test_running_out_of_memory_names_the_keys(tiny, tmp_path, monkeypatch, device):
    monkeypatch.setattr(Network, "forward", lambda _, images: images.new_empty(2**60))
    with pytest.raises(DetectError, match=r"Out of memory.*train\.accumulate.*data\.image_size"):
        detect.train(None, {**tiny, "device": device.type, "output": tmp_path})


@pytest.mark.parametrize("recipe", ["voc_retinanet_r50.yaml", "coco_retinanet_r50.yaml", "voc_ssd300.yaml"])
def test_the_papers_recipes_take_a_few_steps(recipe, tmp_path, device):
    generate_shapes(tmp_path / "data", train=4, val=2)
    keys = {"data.root": tmp_path / "data", "model.pretrained": False, "train.batch_size": 2, "train.epochs": 1}
    if device.type == "cpu" and "ssd" not in recipe:
        keys["data.image_size"] = [160, 96]
    result = detect.train(recipe, {**keys, "device": device.type, "data.workers": 0, "output": tmp_path / "run"})
    [row] = rows(result.output)
    assert (row["step"], row["skipped_steps"], row["metric"]) == (2, 0, load_config(recipe).eval.metric)
    assert row["loss"] > 0


def test_odd_class_names_stay_text_in_an_ascii_terminal(tiny, tmp_path):
    root = shutil.copytree(tiny["data.root"], tmp_path / "données 犬")
    for path in root.glob("Annotations/*.xml"):
        text = path.read_text().replace("circle", "[bold]犬").replace("square", "background")
        path.write_text(text.replace("triangle", "&lt;b&gt;é"), encoding="utf-8")
    keys = {
        **tiny,
        "data.root": root,
        "train.epochs": 1,
        "output": tmp_path / "run",
        "loss.classification": "softmax_ce",
    }
    command = [sys.executable, "-m", "detect", "train", *(f"{key}={value}" for key, value in keys.items())]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(r"[bold]\u72ac") == 2  # in the list of classes and in the table of scores
    assert list(json.loads((tmp_path / "run/results.json").read_bytes())["per_class"]) == [
        "<b>é",
        "[bold]犬",
        "background",
    ]
    assert "<b>é" not in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_a_crowded_image_and_an_empty_one(tiny, tmp_path):
    root = shutil.copytree(tiny["data.root"], tmp_path / "data")
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    box = f"<object><name>square</name><bndbox>{corners}</bndbox></object>"
    crowd = "".join(box.format(x, y, x + 9, y + 9) for x in range(1, 51) for y in range(1, 51))
    for split in ("train", "val"):
        (root / f"Annotations/{split}_0000.xml").write_text(f"<annotation>{crowd}</annotation>")
        (root / f"Annotations/{split}_0001.xml").write_text("<annotation/>")
    detect.train(
        None, {**tiny, "data.root": root, "train.epochs": 1, "train.batch_size": 1, "output": tmp_path / "run"}
    )
    assert rows(tmp_path / "run")[0]["skipped_steps"] == 0
    assert Checkpoint.load(tmp_path / "run/last.pt").config["eval"]["max_detections"] == 2500


def weights_in(path):
    return torch.cat([value.flatten().float() for value in Checkpoint.load(path).model.values()])


def test_a_lucky_early_score_does_not_beat_the_final_weights(tiny, tmp_path, monkeypatch, capsys):
    validate, aps = Validator.__call__, iter([0.1, 0.52, 0.5])

    def saturated(*args):
        validation = validate(*args)
        return replace(validation, scores=replace(validation.scores, map=1.0), ap=next(aps))

    monkeypatch.setattr(Validator, "__call__", saturated)
    monkeypatch.setattr("detect.engine.trainer.is_no_better_than_chance", lambda *_: False)
    assert main(["train", *(f"{key}={value}" for key, value in tiny.items()), f"output={tmp_path}"]) == 0
    assert torch.equal(weights_in(tmp_path / "best.pt"), weights_in(tmp_path / "last.pt"))
    assert f"Use {tmp_path / 'best.pt'}, which holds the final weights: mAP 100.00%, AP 50" in capsys.readouterr().out


def test_clearly_better_earlier_weights_are_kept_and_their_own_score_is_given(overfit, tmp_path, monkeypatch, capsys):
    step, steps = TrainStep.__call__, itertools.count()

    def spoil_the_end(train_step, *args):
        if next(steps) > 114:
            train_step.network.box_head.outputs[0].bias.data[0] += 5  # the left edge's first bin
        return step(train_step, *args)

    monkeypatch.setattr(TrainStep, "__call__", spoil_the_end)
    keys = {key: value for key, value in overfit.items() if key != "augment"} | {"eval.every": 2, "output": tmp_path}
    assert main(["train", *(f"{key}={value}" for key, value in keys.items())]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    best = detect.evaluate(tmp_path / "best.pt", {"device": "cpu"}).map
    assert results["map"] + 0.3 < best == results["best"]["map"]
    assert detect.evaluate(tmp_path / "last.pt", {"device": "cpu"}).map == results["map"]
    assert (
        f"from epoch {results['best']['epoch']}, which beats the final weights: mAP {best:.2%}"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("recipe", "lr", "epochs"),
    [(None, 5, 10), (None, 1e-9, 17), ("demo.yaml", 5, 4)],
    ids=["stuck", "idle", "diverged"],
)
def test_a_dead_run_is_an_error_that_names_the_rate(tiny, tmp_path, recipe, lr, epochs):
    with pytest.raises(DetectError, match=rf"(?s)(dead|learnt nothing).*train\.lr .* ?{lr:g}"):
        detect.train(recipe, {**tiny, "train.lr": lr, "train.epochs": epochs, "output": tmp_path})
    with pytest.raises(DetectError, match="dead|learnt nothing"):
        detect.resume(tmp_path)


@pytest.mark.parametrize("lost", [2, 20])
def test_lost_training_images_are_recorded_and_many_stop_the_run(tiny, tmp_path, monkeypatch, lost):
    root, step = shutil.copytree(tiny["data.root"], tmp_path / "data"), TrainStep.__call__
    victims = sorted(root.glob("JPEGImages/train_*"))[:lost]
    monkeypatch.setattr(TrainStep, "__call__", lambda *args: ([path.unlink(True) for path in victims], step(*args))[1])
    keys = {**tiny, "data.root": root, "data.cache_gb": 0, "output": tmp_path / "run"}
    if lost == 2:
        assert len(detect.train(None, keys).results["lost_images"]) == 2
    else:
        with pytest.raises(DetectError, match="of the 22 training images cannot be read"):
            detect.train(None, keys)


@pytest.mark.parametrize("workers", [0, 1])
def test_cached_images_are_read_only_once(tiny, tmp_path, workers):
    root = shutil.copytree(tiny["data.root"], tmp_path / "data")
    keys = {**tiny, "data.root": root, "data.workers": workers, "train.epochs": 3, "output": tmp_path / "run"}
    result = detect.train(None, keys, on_epoch=lambda _: [path.unlink() for path in root.glob("JPEGImages/train_*")])
    assert result.results["lost_images"] == []


def test_short_epochs_are_not_each_saved(tiny, tmp_path, monkeypatch):
    saved, save = [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda checkpoint, path: (saved.append(path.name), save(checkpoint, path)))
    detect.train(None, {**tiny, "train.batch_size": 22, "train.epochs": 60, "eval.every": 60, "output": tmp_path})
    assert saved.count("last.pt") == 20 and len(rows(tmp_path)) == 60


def test_strides_meant_for_another_size_give_way(tiny, tmp_path):
    keys = {key: value for key, value in tiny.items() if not key.startswith("anchors.")}
    keys |= {"data.image_size": 512, "train.epochs": 1, "train.batch_size": 22, "output": tmp_path}
    assert load_config(detect.train("voc_ssd300.yaml", keys).output / "config.yaml").anchors.strides == "image"


def test_init_with_another_kind_of_anchor_and_its_config_repeats_the_run(run, tiny, tmp_path):
    keys = {key: value for key, value in tiny.items() if not key.startswith(("model.", "anchors."))}
    keys |= {"model.init": run.output / "last.pt", "anchors.kind": "retinanet", "matcher.kind": "iou"}
    first = detect.train(None, {**keys, "train.epochs": 1, "output": tmp_path / "a"}).output
    assert [len(level) for level in load_config(first / "config.yaml").anchors.shapes((64, 64))] == [9, 9, 9]
    again = detect.train(first / "config.yaml", {"output": tmp_path / "b"}).output
    assert torch.equal(weights_in(first / "last.pt"), weights_in(again / "last.pt"))


@pytest.mark.parametrize("backbone", ["mobileone_s0", "repvgg_a0", "fastvit_t8"])
def test_backbones_with_narrow_strided_1x1_convolutions_train(tiny, tmp_path, backbone):
    keys = {**tiny, "model.backbone": backbone, "train.epochs": 1, "train.batch_size": 8, "output": tmp_path}
    keys |= {"data.image_size": 128, "train.start_scale": 1, "train.precision": "float32"}
    command = [sys.executable, "-m", "detect", "train", *(f"{key}={value}" for key, value in keys.items())]
    done = subprocess.run(command, capture_output=True, text=True)  # apart, since the fault corrupts the heap
    assert done.returncode == 0, done.stderr


def test_the_plan_is_printed_and_stored_unless_the_backbone_has_one_size(tiny, tmp_path, capsys):
    keys = tiny | {"data.image_size": "auto", "train.epochs": 1}
    plan = detect.check(None, keys, contact_sheet=False).plan
    stored = load_config(detect.train(None, keys | {"output": tmp_path / "a"}).output / "config.yaml").data
    assert (stored.size, stored.resize, stored.typical_side) == ((128, 128), "stretch", 64)
    assert "128 x 128" in plan[0] and f"Plan: {plan[0]}" in capsys.readouterr().out

    config = load_config(overrides=keys | {"model.backbone": "swin_tiny_patch4_window7_224"})
    assert resolve(config, load_dataset(tiny["data.root"])).data.size == (320, 320)
