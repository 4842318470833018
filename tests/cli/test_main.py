import json
import subprocess
import sys

import pytest

from detect.cli import COMMANDS, main


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "--cfg", "voc_focl.yaml"], "Did you mean 'voc_focal.yaml'"),
        (["train", "--cfg", "demo.yaml", "train.epoch=3"], "Did you mean 'train.epochs'"),
        (["train", "--cfg", "demo.yaml", "epochs"], "key=value"),
        (["train", "--cfg", "voc_focal.yaml", "data.root=nowhere"], "nowhere does not exist"),
        (["train", "data.root=SHAPES", "model.backbone=resnet81"], "not a timm model"),
        (["train", "data.root=SHAPES", "device=cuda:99"], "This machine has: cpu"),
        (["train"], "data.root=FOLDER"),
        (["train", "--resume", "."], "not a run folder"),
        (["eval", "--checkpoint", "none.pt"], "no checkpoint"),
    ],
)
def test_mistakes_give_a_few_plain_lines_and_leave_nothing(words, message, shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([word.replace("SHAPES", str(shapes)) for word in words]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 3
    assert list(tmp_path.iterdir()) == []


def test_help_loads_nothing_heavy():
    script = f"""
import contextlib, sys
from detect.cli import main
for words in [["--help"], ["--version"], *([name, "--help"] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main(words)
print("loaded:", [name for name in ("torch", "numpy", "pydantic") if name in sys.modules])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "usage: detect train" in output
    assert "loaded: []" in output


def test_keys(capsys):
    assert main(["keys", "loss"]) == 0
    output = capsys.readouterr().out
    assert "loss.box=giou\n    The box loss." in output
    assert "train.lr" not in output


def test_eval_on_the_reference_detections(real_data, tmp_path, capsys):
    root = real_data / "reference/voc07"
    words = ["eval", "--detections", root / "detections", f"data.root={root}", "--json", tmp_path / "score.json"]
    assert main([*map(str, words), "data.val=VOC2007/ImageSets/Main/test.txt"]) == 0
    assert "mAP 0.539744" in capsys.readouterr().out
    ours, expected = (json.loads(path.read_text()) for path in (tmp_path / "score.json", root / "expected.json"))
    assert ours["metric"] == "voc07"
    assert ours["per_class"] == pytest.approx(expected["per_class"], abs=1e-4)


def test_eval_on_the_coco_reference(real_data, capsys):
    root = real_data / "reference/coco"
    assert (
        main(["eval", "--detections", str(root / "detections.json"), f"data.root={root}", "data.val=annotations.json"])
        == 0
    )
    assert "mAP 0.503647" in capsys.readouterr().out
