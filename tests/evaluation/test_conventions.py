"""Other tools' correct detections score 1, or get an error that says what disagrees."""

import json

import numpy as np
import pytest

import detect
from detect.errors import DetectError
from tests.data.writers import SIZE, coco_dict, write, yolo

NAMES = ["person", "car", "zebra"]  # not in sorted order
STEMS = [3, 1, 6, 2, 4, 5]  # A COCO file gives these images the ids 1 to 6.
SPLIT = {str(stem): [(NAMES[stem % 3], 12 * stem, 20, 12 * stem + 11, 60)] for stem in STEMS}


def rows(first_class=1, box=lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1], names=NAMES):
    return [
        {"image_id": int(stem), "category_id": names.index(name) + first_class, "bbox": box(*corners), "score": 0.9}
        for stem, [(name, *corners)] in SPLIT.items()
    ]


def evaluate(root, format, detections):
    if format == "yolo":
        yolo(root / "data/val", SPLIT, classes=NAMES)
        write(root / "data/classes.txt", "\n".join(NAMES))
    else:
        write(root / "data/val.json", json.dumps(coco_dict(SPLIT, dict(zip(NAMES, (1, 3, 90), strict=True)))))
    file = write(root / "found.json", json.dumps(detections))
    return detect.evaluate(detections=file, overrides={"data.root": root / "data"})


BOXES = {
    "corners": lambda *corners: corners,
    "centre": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
    "fractions": lambda *corners: (np.array(corners) / np.tile(SIZE, 2)).tolist(),
}
CASES = {"from 1": rows(), "from 0": rows(0), **{name: rows(box=box) for name, box in BOXES.items()}}


@pytest.mark.parametrize("format", ["yolo", "coco"])
@pytest.mark.parametrize("detections", CASES.values(), ids=CASES)
def test_another_convention_is_found_and_said(tmp_path, format, detections):
    scores = evaluate(tmp_path, format, detections)
    assert scores.map == 1
    assert any(note.startswith("Read category_id as places") for note in scores.notes)
    assert any(note.startswith("Read image_id as the file's stem") for note in scores.notes) == (format == "coco")


def test_our_own_convention_needs_no_note(tmp_path):
    scores = evaluate(tmp_path, "yolo", rows(names=sorted(NAMES)))
    assert (scores.map, scores.notes) == (1, [])


def test_names_win_over_ids(tmp_path):
    named = [
        row | {"image_id": 1, "file_name": f"{row['image_id']}.jpg", "category_name": NAMES[row["category_id"]]}
        for row in rows(0)
    ]
    scores = evaluate(tmp_path, "coco", named)
    assert (scores.map, scores.notes) == (1, [])


def test_detections_in_the_shape_of_an_annotation_file(tmp_path):
    wrapped = coco_dict(dict(sorted(SPLIT.items())))  # with ids of its own for images and classes
    wrapped["annotations"] = [row | {"score": 0.9} for row in wrapped["annotations"]]
    assert evaluate(tmp_path, "coco", wrapped).map == 1


@pytest.mark.parametrize(
    ("detections", "cause"),
    [
        (rows(names=["zebra", "car", "person"]), "ids disagree.*lies on"),
        (rows(box=lambda x1, y1, x2, y2: [6 * x1, 6 * y1, 66, 240]), "none of the 6 detections overlaps"),
        ([row | {"category_name": "thing"} for row in rows()], r"none of its classes \(thing\)"),
    ],
    ids=["shuffled classes", "resized images", "other names"],
)
def test_what_no_convention_explains_is_an_error(tmp_path, detections, cause):
    with pytest.raises(DetectError, match=cause):
        evaluate(tmp_path, "yolo", detections)
