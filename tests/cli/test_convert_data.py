import json
from pathlib import Path

import numpy as np
import pytest
import supervision

from detect.cli import main
from detect.data.whole import read_whole
from tests.data.writers import SPLITS, TRAIN, coco, coco_dict, content, dataset, image, write

FORMATS = ["yolo", "voc", "coco"]


def convert(root, format, out):
    return main(["convert", f"data.root={root}", "--to", format, "--out", str(out)])


def contents(root):
    splits, problems = read_whole(root, (), ())
    assert problems == []
    return {name: content(table) for name, table in splits.items()}


def assert_same(split, other):
    assert split.keys() == other.keys()
    for stem, objects in split.items():
        assert [each[0] for each in objects] == [each[0] for each in other[stem]]
        np.testing.assert_allclose([each[1:] for each in objects], [each[1:] for each in other[stem]], atol=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_a_round_trip_through_every_format_keeps_every_box(tmp_path, seed):
    random, names = np.random.default_rng(seed), ["no", "кошка", "a <b> & c", "7", "x: y"]
    size, splits = (int(random.integers(3000, 9000)), 24), {}
    for name in ("train", "val", "test"):
        corners = np.sort(random.uniform(0, np.subtract(size, 2), (3, 5, 2, 2)), axis=2) + [[0, 0], [2, 2]]
        splits[name] = {
            f"{name} é.{number}": [
                (names[at], *box.ravel().tolist()) for at, box in enumerate(boxes[: 5 - 3 * number % 6])
            ]
            for number, boxes in enumerate(corners)
        } | {f"empty_{name}": []}
        for stem in splits[name]:
            image(tmp_path / f"0/{name}/{stem}.jpg", size)
        write(tmp_path / f"0/{name}/labels.json", json.dumps(coco_dict(splits[name], size=size)))
    for step, format in enumerate(random.permutation(FORMATS).tolist(), 1):
        assert convert(tmp_path / str(step - 1), format, tmp_path / str(step)) == 0
        found = contents(tmp_path / str(step))
        assert found.keys() == splits.keys()
        for name in splits:
            assert_same(splits[name], found[name])


@pytest.mark.parametrize("format", FORMATS)
def test_supervision_reads_what_is_written(tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    assert convert(dataset(Path("in"), "voc", {"photos": TRAIN}), format, "out") == 0
    load, paths = {
        "yolo": (supervision.DetectionDataset.from_yolo, ("images", "labels", "data.yaml")),
        "voc": (supervision.DetectionDataset.from_pascal_voc, ("JPEGImages", "Annotations")),
        "coco": (supervision.DetectionDataset.from_coco, ("images", "annotations/instances_default.json")),
    }[format]
    data = load(*(f"out/{path}" for path in paths))
    found = {
        Path(path).stem: [(data.classes[at], *box) for at, box in zip(each.class_id, each.xyxy, strict=True)]
        for path, _, each in data
    }
    assert_same(TRAIN, found)


def test_what_a_format_cannot_hold_is_said(tmp_path, capsys):
    labels = coco_dict(TRAIN)
    labels["annotations"][0]["iscrowd"] = 1
    coco(tmp_path / "in", TRAIN, content=labels)
    assert convert(tmp_path / "in", "yolo", tmp_path / "yolo") == 0
    assert convert(tmp_path / "in", "voc", tmp_path / "voc") == 0
    assert convert(tmp_path / "voc", "coco", tmp_path / "coco") == 0
    said = capsys.readouterr().out
    assert all(words in said for words in ("crowds, left out: 1", "difficult objects: 1", "ordinary ones: 1"))


def test_images_of_one_name_stay_apart(tmp_path):
    dataset(tmp_path / "in", "yolo", {"train": TRAIN, "val": {"a": TRAIN["b"]}})
    assert convert(tmp_path / "in", "voc", tmp_path / "out") == 0
    assert contents(tmp_path / "out") == {"train": TRAIN, "val": {"a-2": TRAIN["b"]}}


@pytest.mark.parametrize("out", ["in", "in/copy", "taken", "taken/notes.txt"])
def test_nothing_is_replaced_or_mixed(tmp_path, out):
    dataset(tmp_path / "in", "voc", SPLITS)
    write(tmp_path / "taken/notes.txt", "mine")
    before = sorted(tmp_path.rglob("*"))
    assert convert(tmp_path / "in", "yolo", tmp_path / out) == 2
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("rename", "names"), [("dog=zebra", "zebra\ncat\n"), ("dog=cat", "cat\n")])
def test_renamed_yolo_classes_keep_their_numbers(tmp_path, rename, names):
    root, out = dataset(tmp_path / "in", "yolo", SPLITS), tmp_path / "out"
    assert main(["convert", f"data.root={root}", f"data.rename.{rename}", "--to", "yolo", "--out", str(out)]) == 0
    assert (out / "classes.txt").read_text() == names
