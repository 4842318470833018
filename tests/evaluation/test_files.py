import json
from dataclasses import replace

import numpy as np
import pytest

from detect.data.classes import with_classes
from detect.errors import DetectError
from detect.evaluation import Detections, read_detections, write_detections
from detect.structures.table import Texts
from tests.data.writers import write
from tests.evaluation.cases import one_image, random_case

TRUTH = one_image([[0, 0, 10, 10]], [])[0]
ROW = {"image_id": "000000", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}


def rows(found):
    return sorted(np.column_stack([found.images, found.labels, found.scores, found.boxes.round(6)]).tolist())


@pytest.mark.parametrize("name", ["out.json", "out"])
@pytest.mark.parametrize("classes", [("dog", "hot_dog", "test_dog"), ("../up", "<b>é 100%", "a\\b:c")])
def test_round_trip(tmp_path, name, classes):
    truth, found = random_case(1)
    truth = replace(truth, classes=classes, names=Texts.of(["my photo 1", "猫", "a/1", "b/1", "007", "7"]))
    found.boxes = found.boxes + 0.123
    for each in (found, Detections.concatenate([])):
        write_detections(tmp_path / name, truth, each)
        assert rows(read_detections(tmp_path / name, truth)) == rows(each)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["out.json", "out"])
def test_a_model_with_more_classes_than_the_data(tmp_path, name):
    found = Detections([0, 0], [[0, 0, 5, 5], [1, 1, 9, 9]], [0.9, 0.8], [0, 1])
    write_detections(tmp_path / name, with_classes(TRUTH, ["big_a", "a"]), found)
    assert rows(read_detections(tmp_path / name, TRUTH)) == [[0, 0, 0.8, 1, 1, 9, 9]]


def test_comp4_files_are_one_based(tmp_path):
    write(tmp_path / "comp4_det_val_2007_A.txt", "\ufeff000000.jpg\t0.5 1 1 10 10\r\n\r\n")
    found = read_detections(tmp_path, TRUTH)
    assert found.boxes.tolist() == [[0, 0, 10, 10]]
    write_detections(tmp_path / "out", TRUTH, found)
    assert (tmp_path / "out/comp4_det_test_a.txt").read_text() == "000000 0.5 1.0 1.0 10.0 10.0\n"


def test_a_numeric_stem_may_be_written_as_a_number(tmp_path):
    file = write(tmp_path / "a.json", json.dumps([ROW | {"image_id": 0}]))
    assert rows(read_detections(file, TRUTH)) == [[0, 0, 0.5, 1, 2, 4, 6]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("comp4_det_test_a.txt", "other 0.5 1 1 9 9", "such as 'other'"),
        ("comp4_det_test_a.txt", "\n000000 0.5 1 1 9", "line 2"),
        ("comp4_det_test_a.txt", "000000 nan 1 1 9 9", "NaN"),
        ("comp4_det_test_b.txt", "000000 0.5 1 1 9 9", "no file for the class 'a'"),
        ("notes.txt", "", "holds no comp4"),
        ("a.json", json.dumps([ROW | {"category_id": 0}]), "category_id 0 is not one of the data's .1 = a"),
        ("a.json", json.dumps({"boxes": []}), "not a COCO results file"),
    ],
)
def test_faults(tmp_path, name, text, cause):
    file = write(tmp_path / name, text)
    with pytest.raises(DetectError, match=cause):
        read_detections(file if name == "a.json" else tmp_path, TRUTH)
