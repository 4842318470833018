"""The manual says what the code does."""

import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import supervision

from detect import Detector
from detect.cli import main
from detect.data.whole import read_whole
from tests.inference.checkpoints import lively_checkpoint
from tools.config_reference import PAGE, reference

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]


def test_the_config_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run tools/config_reference.py"


def test_the_examples_of_extending_run(tiny, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    Path("my_photos").symlink_to(shapes)
    logged = []
    monkeypatch.setitem(sys.modules, "mlflow", SimpleNamespace(log_metrics=lambda row, step: logged.append(step)))
    first, *others = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/extending.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(first, names)
    names["keys"] |= {**tiny, "train.epochs": 1}
    for example in others:
        exec(example, names)
    assert logged == [6] and len(list(Path("runs").iterdir())) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_labelling_loop_runs(tiny, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, files in (("birds/first", "*/train_*"), ("unlabelled", "JPEGImages/val_*")):
        Path(folder).mkdir(parents=True)
        for path in shapes.glob(files):
            shutil.copy(path, folder)
    keys = [f"{key}={json.dumps(value)}".replace('"', "") for key, value in tiny.items() if key != "data.root"]
    commands = re.findall(r"(?m)^detect (.*)", (PROJECT / "docs/labelling.md").read_text("utf-8"))
    for words in map(str.split, commands):
        assert main(words + keys * (words[0] == "train")) == 0, words
    assert len(commands) == 6 and Path("runs/audit/audit.html").exists()
    assert sum(len(table) for table in read_whole(Path("birds_coco"), (), ())[0].values()) == 33
    assert json.loads(Path("runs/third/results.json").read_text())["images"] > 4


def test_predictions_convert_to_supervision(shapes, tmp_path):
    line = re.search(r"(?m)^detections = .*", (PROJECT / "docs/predict.md").read_text("utf-8"))[0]
    found = Detector.load(lively_checkpoint(tmp_path / "best.pt"), "cpu")(shapes / "JPEGImages/val_0000.jpg")
    names = {"np": np, "sv": supervision, "found": found}
    exec(line, names)
    assert (
        [(row[0].tolist(), row[5]["class_name"]) for row in names["detections"]]
        == [*zip(found.boxes.tolist(), found.names, strict=True)]
        != []
    )
