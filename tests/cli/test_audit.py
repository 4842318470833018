import csv
import json
import shutil
from pathlib import Path

import pytest

import detect
from detect.cli import main
from tests.data.writers import SPLITS, dataset, write
from tests.inference.checkpoints import lively_checkpoint

NAME = "=<script>alert(1)</script>"


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    twice = {"f": [(NAME, 7, 8, 47, 48), (NAME, 7, 8, 47, 49)], "g": [("dogs", 1, 1, 30, 30)]}
    dataset(Path("photos"), "voc", SPLITS | {"test": twice})
    lively_checkpoint(Path("best.pt"), classes=["dog", "cow", "CAT"])
    return lambda *words: main(["audit", "--checkpoint", "best.pt", "data.root=photos", "device=cpu", *words])


def test_the_list_the_table_and_the_page_agree(audit, capsys):
    assert audit("--json", "found.json", "--out", "out") == 0
    assert "not trained on" in capsys.readouterr().out
    suspects = json.loads(Path("found.json").read_text())["suspects"]
    found = {(Path(each["file"]).name, each["split"], each["kind"], each["label"]) for each in suspects}
    assert found >= {("f.jpg", "test", "duplicate", NAME), ("g.jpg", "test", "class_name", "dogs")}
    assert "cow" not in {each["suggested_label"] for each in suspects}
    scores = [each["score"] for each in suspects]
    assert scores == sorted(scores, reverse=True)

    rows = list(csv.DictReader(Path("out/suspects.csv").read_text().splitlines()))
    assert [float(row["score"]) for row in rows] == scores and f"'{NAME}" in {row["label"] for row in rows}
    page = Path("out/audit.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == len(suspects) and "<script" not in page and "&lt;script" in page


def test_only_its_own_untouched_outputs_are_replaced(audit):
    assert audit("--out", "out") == audit("--out", "out") == 0
    write(Path("out/suspects.csv"), "my notes")
    assert audit("--out", "out") == audit("--json", "photos/train/a.xml") == 2
    assert Path("out/suspects.csv").read_text() == "my notes"


def test_other_data_is_refused(audit, capsys):
    shutil.rmtree("photos")
    dataset(Path("photos"), "voc", {"train": {"a": [("fox", 1, 1, 30, 30)]}})
    assert audit() == 2 and "none of the model's classes" in capsys.readouterr().err


def test_training_images_are_also_judged_by_models_that_never_saw_them(tiny, tmp_path, monkeypatch, capsys):
    checkpoint, runs = str(detect.train(None, tiny | {"output": tmp_path / "run"}).checkpoint), []

    def train(**arguments):
        runs.append({path.name for path, _, _ in arguments["train_data"]})
        return real_train(**arguments)

    real_train = detect.train
    monkeypatch.setattr("detect.api.train.train", train)
    words = ["audit", "--checkpoint", checkpoint, "--json", str(tmp_path / "found.json")]
    assert main(words) == 0 and "partly learnt" not in capsys.readouterr().out
    assert [len(run) for run in runs] == [22, 22] and all(name.startswith("val") for name in runs[0] & runs[1])
    assert main([*words, "--no-folds"]) == 0 and "errors in 22 images" in capsys.readouterr().out and len(runs) == 2


def test_a_class_that_the_run_renamed_may_be_absent_but_a_slip_is_refused(audit, capsys):
    lively_checkpoint(Path("best.pt"), {"data.rename": {"puppy": "dog"}}, classes=["dog", "cow", "CAT"])
    assert audit("--out", "out") == 0
    assert audit("--out", "out", "data.rename={dgo: dog}") == 2 and "not a class here" in capsys.readouterr().err
