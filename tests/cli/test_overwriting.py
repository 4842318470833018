"""No command replaces anything but its own earlier output."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import detect
from detect.api.check import check
from detect.cli import main
from tests.data.writers import SPLITS, dataset, write

EVAL = "eval --checkpoint run/best.pt device=cpu data.root=data"
WRITERS = {
    "scores.json": f"{EVAL} --json",
    "detections.json": f"{EVAL} --save-detections",
    "findings.json": "check data.root=data --no-sheet --json",
    "predictions.json": "predict --checkpoint run/best.pt data/JPEGImages/val_0000.jpg device=cpu --json",
}


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    shutil.copytree(tiny["data.root"], folder / "data")
    detect.train(None, {**tiny, "output": folder / "run"})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, command in WRITERS.items():
            assert run(f"{command} {name}") == 0
    write(folder / "theirs.json", '[{"image_id": "val_0000", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]')
    write(folder / "comp4/comp4_det_test_circle.txt", "val_0000 0.5 1.0 2.0 30.0 40.0\n")
    write(folder / "index.html", "<!doctype html><title>Mine</title>")
    write(folder / "theirs.onnx", "weights")
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))


def run(command):
    return main(command.split())


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(*commands):
    before = snapshot()
    assert [run(command) for command in commands] == [2] * len(commands)
    assert snapshot() == before


@pytest.mark.parametrize("own", WRITERS)
def test_a_json_output_replaces_only_its_own_kind(own):
    Path("link.json").symlink_to("run/results.json")
    Path("folder").symlink_to("run")
    os.link("theirs.json", "hard.json")
    shutil.copy("run/results.json", "kept.json")
    victims = ["data/Annotations/val_0000.xml", "run/best.pt", "run/results.json", "run/problems.json", "theirs.json"]
    victims += ["link.json", "folder/analysis.json", "hard.json", "kept.json", *WRITERS.keys() - {own}]
    assert_refused(*(f"{WRITERS[own]} {victim}" for victim in victims))
    assert run(f"{WRITERS[own]} {own}") == 0


def test_detections_being_read_and_other_tools_files_stay():
    read = "eval --detections detections.json data.root=data"
    assert_refused(
        f"{read} --json detections.json",
        f"{read} --save-detections detections.json",
        f"{read} --save-detections new.json --json new.json",
        f"{EVAL} --save-detections comp4",
        "report run --out index.html",
        "export --checkpoint run/best.pt --out theirs.onnx",
    )
    for command in (f"{EVAL} --save-detections ours", "report run --out page.html"):
        assert run(command) == run(command) == 0
    assert_refused("eval --detections ours data.root=data --save-detections ours")


def test_check_leaves_a_run_and_a_users_files_as_they_are():
    before = snapshot()
    assert run("check data.root=data output=run") == 0
    assert before.items() <= snapshot().items() and Path("run/check/contact_sheet.jpg").exists()
    for name in ("problems.json", "contact_sheet.jpg"):
        write(Path(f"with_{name}", name), "mine")
        assert_refused(f"check data.root=data output=with_{name}")


def test_outputs_never_hide_data(tiny):
    root = dataset(Path("set").absolute(), "voc", SPLITS)
    assert run("check data.root=set output=set/val") == 0
    data = check(None, {"data.root": root}, contact_sheet=False).dataset
    assert (len(data.val), data.split_seed, data.problems) == (2, None, [])
    with pytest.raises(detect.DetectError, match="holds some of the data"):
        detect.train(None, {**tiny, "data.root": root, "output": root / "val"})


def test_check_and_train_share_a_configs_output(tiny):
    shutil.rmtree("data/ImageSets")
    keys = {**tiny, "data.root": "data", "train.epochs": 1, "output": "out"}
    detect.check(None, keys)
    assert detect.train(None, keys).results["epochs"] == 1


@pytest.mark.skipif(os.name == "nt", reason="a closed pipe is another error there")
def test_a_closed_pipe_is_no_error_and_the_job_is_done():
    reader, writer = os.pipe()
    os.close(reader)
    for command in ("keys", "check data.root=data --no-sheet --json piped.json"):
        done = subprocess.run([sys.executable, "-m", "detect", *command.split()], stdout=writer, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (0, b"")
    os.close(writer)
    assert Path("piped.json").exists()
