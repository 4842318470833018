"""Files that earlier releases wrote. Never regenerate them: add a folder for each new format version.

format_1 is a classic RetinaNet's, from before some keys existed; the others are of the default recipe of their time.
`stopped` is a run on generated shapes, interrupted in mid-epoch; `finished` is the same run's end, without
its weights; `expected.json` is what `stopped`'s checkpoints found in `shapes.png` when they were written.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import detect
from detect.config import load_config
from detect.report.page import write_report
from detect.runs.checkpoint import VERSION, Checkpoint

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format_*")))
def stored(request):
    return FIXTURES / request.param


@pytest.mark.parametrize("name", ["last.pt", "best.pt"])
def test_checkpoints_predict_what_they_did(stored, name):
    expected = json.loads((stored / "expected.json").read_text())[name]["detections"]
    found = detect.Detector.load(stored / "stopped" / name, "cpu")(stored / "shapes.png")
    assert found.names == [each["name"] for each in expected] != []
    np.testing.assert_allclose(found.boxes, [each["box"] for each in expected], atol=0.01)
    np.testing.assert_allclose(found.scores, [each["score"] for each in expected], atol=1e-4)


def test_a_stopped_run_resumes(stored, shapes, tmp_path):
    folder = shutil.copytree(stored / "stopped", tmp_path / "run")
    assert detect.resume(folder, {"data.root": shapes}).map > 0.2
    rows, then = (
        [*map(json.loads, (run / "metrics.jsonl").read_text().splitlines())] for run in (folder, stored / "finished")
    )
    assert rows[0] == then[0]
    assert [row["step"] for row in rows] == [row["step"] for row in then]
    states = Checkpoint.load(folder / "last.pt").training["optimizer"]["state"].values()
    steps = {int(state["step"]) for state in states if "exp_avg" in state}  # AdamW's, since Muon counts none
    assert steps == {rows[-1]["step"]}


def test_a_stored_config_means_what_it_did(stored):
    written = yaml.safe_load((stored / "stopped/config.yaml").read_text())
    from_file = load_config(stored / "stopped/config.yaml", {"output": None})
    from_checkpoint = load_config(
        overrides={"output": None}, stored=[("", Checkpoint.load(stored / "stopped/last.pt").config)]
    )
    assert from_file == from_checkpoint
    assert from_file.train.model_dump(mode="json").items() >= written["train"].items()
    if stored.name == "format_1":
        assert (from_file.matcher.kind, from_file.train.start_scale, from_file.train.freeze_depthwise) == (
            "iou",
            1,
            False,
        )
    assert (from_file.data.pixel_range == "format_1") == stored.name.startswith("format_1")


def test_each_format_has_its_files():
    assert all((FIXTURES / f"format_{version}").is_dir() for version in range(1, VERSION + 1))


def test_run_folders_open(stored, tmp_path):
    assert load_config(stored / "finished/config.yaml").model.backbone == "test_efficientnet"
    write_report([stored / "finished"], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"{100 * json.loads((stored / 'finished/results.json').read_text())['map']:.1f}" in page
    assert "data:image" in page
