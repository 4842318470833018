import json
import subprocess
import sys

import numpy as np
from PIL import Image

from detect.api.check import check
from detect.cli import main
from detect.utils.drawing import colour
from tests.data.writers import SPLITS, TRAIN, VAL, dataset, image, voc, write

NAMES = ["[bold]x[/bold]", "<b>é", ":smile:"]


def test_report_and_json(tmp_path, capsys):
    root = dataset(tmp_path / "set", "voc", SPLITS)
    voc(root / "train", {"odd": [(name, 1, 2, 30, 40) for name in NAMES] + [("dog", 5, 5, 6, 6)]})
    new = [image(root / f"train/new{number}.jpg").name for number in range(7)]
    assert main(["check", f"data.root={root}", "--json", str(tmp_path / "out.json"), "--no-sheet"]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in new)
    assert all(any(line.startswith(name) for line in printed.splitlines()) for name in NAMES)
    result = json.loads((tmp_path / "out.json").read_text())
    assert result["classes"] == sorted([*NAMES, "cat", "dog"])
    sizes = {name: (split["images"], split["boxes"]) for name, split in result["splits"].items()}
    assert sizes == {"train": (4, 6), "val": (2, 3), "test": (1, 1)}
    assert result["splits"]["train"]["per_class"]["cat"] == {"images": 2, "boxes": 2}
    assert (result["box_sizes"]["width"]["min"], result["box_sizes"]["width"]["max"]) == (29, 60)
    assert [each["kind"] for each in result["problems"]] == ["unlabelled_image", "tiny_box", "class_not_in_val"]


def test_the_contact_sheet_is_drawn_without_torch_and_is_not_taken_for_data(tmp_path):
    dataset(tmp_path, "yolo", {"photos": TRAIN | VAL})
    code = "import sys, detect.cli as c; c.main(['check', 'data.root=.']); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    sheet = np.asarray(Image.open(tmp_path / "runs/check/contact_sheet.jpg")).astype(int)
    for label in (0, 1):
        for half in (sheet[:, :328], sheet[:, 328:656]):  # as labelled, and augmented
            assert (np.abs(half - colour(label)).max(axis=2) < 25).sum() > 100
    assert check(None, {"data.root": tmp_path}, contact_sheet=False).dataset.problems == []


def test_thin_objects_are_out_of_reach_until_anchors_are_fitted(tmp_path):
    voc(tmp_path, {str(number): [("wire", 5, 10 + number, 95, 13 + number)] for number in range(6)})
    result = check("demo.yaml", {"data.root": tmp_path}, contact_sheet=False)
    assert (result.reach, result.fitted_reach) == (0, 1)


def test_a_few_faults_of_each_kind_are_shown_and_all_are_saved(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voc(tmp_path, {"z": [("", 1, 2, 30, 40)]})
    for number in range(120):
        write(tmp_path / f"{number}.jpg", "")
        write(tmp_path / f"{number}.xml", "<")
    assert main(["check", f"data.root={tmp_path}"]) == 2
    said = capsys.readouterr().err
    assert len(said.splitlines()) <= 12
    assert all(words in said for words in ("121 faults", "malformed XML", "has no <name>", "problems.json"))
    assert len(json.loads((tmp_path / "runs/check/problems.json").read_text())[0]["files"]) == 121
    assert main(["check"]) == 2
    assert "data.root" in capsys.readouterr().err
