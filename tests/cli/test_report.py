import base64
import io
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from detect.cli import main
from detect.config import load_config
from detect.evaluation import Detections, score
from detect.runs.analysis import read_analysis, write_analysis
from detect.structures.table import AnnotationTable

NASTY = '"><script>alert(1)</script>{{7*7}}é猫'


class Page(HTMLParser):
    """A page's tags, addresses, and the cells of each section's table rows."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text, self.rows, self.in_cell = [], [], "", {}, False
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]
        if tag == "section":
            self.section = self.rows.setdefault(dict(attributes).get("id"), [])
        elif tag == "tr":
            self.section.append([])
        elif tag in ("td", "th"):
            self.section[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.section[-1][-1] += data.strip()


def make_run(name, overrides=None, classes=("cat", "dog")):
    """A finished run that found one of two cats and no dog, and whose image has gone since."""
    folder = Path(name)
    folder.mkdir(parents=True)
    config = load_config("retinanet.yaml", overrides).model_dump(mode="json")
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    rows = [{"epoch": 1, "class_loss": None, "minutes": 1}, {"epoch": 2, "class_loss": 0.5, "map": 0.25, "minutes": 2}]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    photo = Path("a&amp;b.png")
    Image.new("RGB", (90, 30)).save(photo)
    boxes = [[x, 0, x + 20, 20] for x in (0, 30, 60)]
    truth = AnnotationTable.from_boxes(classes, [(90, 30)], [boxes], [[0, 0, 1]], [photo])
    found = Detections([0], boxes[:1], [0.9], [0])
    (folder / "results.json").write_text(json.dumps(score(truth, found, "voc12").to_json()))
    write_analysis(folder, truth, found, 0.4)
    photo.unlink()
    return folder


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_one_run():
    make_run("run")
    assert main(["report", "run"]) == 0
    page = Page("run/report.html")
    figures = "mAP (voc12)25.0 AP5025.0 AP7525.0 precision100.0 recall33.3 F150.0 threshold0.40 epochs2 minutes2.0"
    assert figures in " ".join(page.text.split())
    assert "2 of 2, are missed objects" in page.text and "“dog”: its AP is 0" in page.text and "only 3 obj" in page.text
    assert page.rows["classes"][1] == ["cat", "50.0", "100.0", "50.0", "66.7", "2", "0", "0", "0", "0", "1"]
    assert [row[1] for row in page.rows["mistakes"]] == ["0", "0", "0", "0", "2"]
    assert page.tags.count("polyline") == 4 and page.tags.count("image") == 3
    assert all(address.startswith(("data:image/jpeg;base64,/9j/", "#")) for address in page.addresses)


def test_users_text_stays_text():
    make_run("plain", {"loss.class_weights": {"cat": 2}})
    make_run("nasty", {"loss.class_weights": {NASTY: 2}}, (NASTY, "dog"))
    assert main(["report", "plain"]) == main(["report", "nasty"]) == 0
    page = Page("nasty/report.html")
    assert page.tags == Page("plain/report.html").tags and "script" not in page.tags
    assert page.rows["classes"][1][0] == NASTY and "a&amp;b.png" in page.text


def test_several_runs_show_the_keys_that_differ():
    make_run("a/run")
    make_run("b/run", {"loss.classification": "softmax_ce", "eval.metric": "coco"}, ("cat", "bird"))
    assert main(["report", "a/run", "b/run", "a/run"]) == 0
    page = Page("comparison.html")
    assert page.rows["differences"] == [
        ["key", "a/run", "b/run"],
        ["loss.classification", "sigmoid_focal", "softmax_ce"],
        ["eval.metric", "voc12", "coco"],
    ]
    assert [row[:2] + row[6:7] for row in page.rows["classes"][3:]] == [["dog", "0.0", "–"], ["bird", "–", "0.0"]]
    assert "may not be comparable" in page.text


@pytest.mark.parametrize(
    "gone", [["analysis.json"], ["results.json"], ["analysis.json", "results.json", "metrics.jsonl"]]
)
def test_an_unfinished_run(gone):
    shutil.copytree(make_run("whole"), "run")
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"epoch": 3, "cla')
    for name in gone:
        Path("run", name).unlink()
    assert main(["report", "run"]) == main(["report", "run", "whole"]) == 0
    assert ("not finished" in Page("run/report.html").text) == ("results.json" in gone)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("analysis.json", '{"version": 2}', "format version 2"),
        ("analysis.json", '{"version": 1', "analysis.json is damaged"),
        ("results.json", "[]", "results.json is damaged"),
        ("config.yaml", "a: [", "config.yaml is damaged"),
        ("metrics.jsonl", "oops\n", "metrics.jsonl is damaged"),
    ],
)
def test_a_damaged_file_is_named(name, content, words, capsys):
    (make_run("run") / name).write_text(content)
    assert main(["report", "run"]) == 2
    assert words in capsys.readouterr().err


def test_refusals(capsys):
    make_run("run")
    assert main(["report", "absent"]) == main(["report", "run", "--out", "run/results.json"]) == 2
    assert "not a run folder" in capsys.readouterr().err and not Path("absent").exists()


def test_a_closeup_shows_a_small_object_large():
    pixels = np.zeros((1500, 2000, 3), np.uint8)
    pixels[700:720, 1960:2000] = 255
    Image.fromarray(pixels).save("plate.jpg")
    truth = AnnotationTable.from_boxes(["plate"], [(2000, 1500)], [[[1960, 700, 2000, 720]]], [[0]], ["plate.jpg"])
    write_analysis(Path(), truth, Detections([0], [[1980, 700, 2000, 715]], [0.9], [0]), 0.4)
    (shown,) = read_analysis(Path()).galleries["poor box"]
    assert shown.window == (1928, 674, 2000, 746) and (shown.truth.name, shown.found.score) == ("plate", 0.9)
    crop = np.asarray(Image.open(io.BytesIO(base64.b64decode(shown.jpeg))).convert("L")) > 128
    assert crop[26:46, 32:].all() and crop.sum() == 800
