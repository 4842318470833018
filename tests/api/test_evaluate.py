"""Which images `detect eval` and a resumed run score."""

import json
import shutil

import pytest
import torch
from PIL import Image

import detect
from detect.cli import main
from detect.data.shapes import generate_shapes
from detect.errors import DetectError
from tests.api.test_resume import interrupt


def unsplit(root, seed=0):
    """33 images beside their labels, which have the same names whatever the seed."""
    generate_shapes(root.with_name("generated"), train=22, val=11, side=64, seed=seed)
    root.mkdir()
    for path in [*root.with_name("generated").glob("*/*.*")]:
        path.rename(root / path.name)
    shutil.rmtree(root.with_name("generated"))
    return root


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    root = unsplit(tmp_path_factory.mktemp("own") / "data")
    return detect.train(None, {**tiny, "data.root": root, "train.epochs": 10, "output": root.with_name("run")})


@pytest.fixture
def data(run, tmp_path):
    return shutil.copytree(run.output.with_name("data"), tmp_path / "data")


def evaluate(run, root, **keys):
    return detect.evaluate(run.output / "last.pt", {"device": "cpu", "data.root": root, **keys})


def held_out(folder):
    return [line.rpartition("/")[2] for line in (folder / "split/val.txt").read_text().split()]


def move(root, folders=("monday", "tuesday"), prefix=""):
    for number, image in enumerate(sorted(root.glob("*.jpg"))):
        folder = root / folders[number % len(folders)]
        folder.mkdir(exist_ok=True)
        for path in (image, image.with_suffix(".xml")):
            path.rename(folder / f"{prefix}{path.name}")


def reencode(root):
    for path in root.glob("*.jpg"):
        Image.open(path).save(path.with_suffix(".png"))
        path.unlink()


CHANGES = {
    "moved": move,
    "renamed": lambda root: move(root, prefix="new_"),
    "dealt into splits": lambda root: move(root, ("train", "val")),
    "re-encoded": reencode,
}


def test_a_new_folder_is_scored_whole_and_the_count_is_printed(run, tmp_path, capsys):
    root = unsplit(tmp_path / "new", seed=1)
    assert main(["eval", "--checkpoint", str(run.output / "best.pt"), f"data.root={root}", "device=cpu"]) == 0
    assert "on 33 images" in capsys.readouterr().out


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_held_out_images_are_recognised_wherever_they_are(run, data, change):
    change(data)
    scores = evaluate(run, data)
    assert (scores.images, scores.images_in_train_and_val) == (7, 0)
    assert scores.map == pytest.approx(run.map) and run.map > 0


def test_training_images_are_left_out_or_else_counted(run, data):
    for name in held_out(run.output):
        (data / name).unlink()
    with pytest.raises(DetectError, match="held out are not in"):
        evaluate(run, data)
    assert evaluate(run, data, **{"data.val": "."}).images_in_train_and_val == 26
    unsplit(data / "new", seed=1)
    scores = evaluate(run, data)
    assert (scores.images, scores.notes[0]) == (33, "Left out 26 images that the model was trained on.")


@pytest.mark.parametrize("format_1", [False, True])
def test_a_resumed_run_keeps_its_split_or_refuses(tiny, run, data, tmp_path, monkeypatch, format_1):
    folder = tmp_path / "run"
    interrupt(monkeypatch, {**tiny, "data.root": data, "output": folder}, after=3)
    if format_1:  # It knew the held-out images by their paths alone.
        torch.save({**torch.load(folder / "last.pt"), "image_hashes": None}, folder / "last.pt")
    before, copy = held_out(folder), shutil.copytree(folder, tmp_path / "copy")
    move(data, ("train", "val", "train/more"))
    assert sorted(held_out(detect.resume(folder).output)) == sorted(before)
    for name in before:
        next(data.rglob(name)).unlink()
    with pytest.raises(DetectError, match="holds out for validation are not in"):
        detect.resume(copy)


def test_detections_are_scored_on_the_images_that_they_were_made_on(run, data, tmp_path):
    checkpoint = str(run.output / "last.pt")
    detect.evaluate(checkpoint, {"device": "cpu"}, save_detections=tmp_path / "held_out.json")
    assert (
        main(
            [
                "predict",
                "--checkpoint",
                checkpoint,
                str(data),
                "--json",
                str(tmp_path / "all.json"),
                "device=cpu",
                "--score-threshold",
                "0.01",
            ]
        )
        == 0
    )
    keys = {"data.root": data, "eval.metric": "voc12"}
    part, whole = (
        detect.evaluate(detections=tmp_path / name, overrides=keys) for name in ("held_out.json", "all.json")
    )
    assert (part.images, part.map) == (7, pytest.approx(run.map))
    assert (whole.images, whole.map) == (33, pytest.approx(evaluate(run, data, **{"data.val": "."}).map, abs=1e-3))
    (tmp_path / "some.json").write_text(json.dumps(json.loads((tmp_path / "all.json").read_text())[:20]))
    with pytest.raises(DetectError, match="no entry for 13 of the 33"):
        detect.evaluate(detections=tmp_path / "some.json", overrides=keys)


def test_look_alikes_in_a_given_split_are_said_beside_each_score(tiny, tmp_path, capsys):
    root = shutil.copytree(tiny["data.root"], tmp_path / "data")
    Image.open(root / "JPEGImages/train_0001.jpg").save(root / "JPEGImages/val_0001.jpg", quality=60)
    shutil.copy(root / "Annotations/train_0001.xml", root / "Annotations/val_0001.xml")
    keys = {**tiny, "data.root": root, "train.epochs": 1, "output": tmp_path / "run"}
    assert main(["train", *(f"{key}={value}" for key, value in keys.items())]) == 0
    assert main(["eval", "--checkpoint", str(tmp_path / "run/best.pt"), "device=cpu"]) == 0
    assert capsys.readouterr().out.count("1 of them are training images or look like one") == 2
