import json

import pytest

from detect.data.dataset import load_dataset, load_split
from detect.errors import DetectError
from detect.evaluation import METRICS, score, write_detections
from tests.data.writers import TRAIN, VAL, as_detections, coco, coco_dict, content, image, problems, whole, write


def edited(images=lambda row: row, annotations=lambda row: row):
    file = coco_dict(TRAIN)
    return file | {"images": [*map(images, file["images"])], "annotations": [*map(annotations, file["annotations"])]}


def without(*keys):
    return lambda row: {key: value for key, value in row.items() if key not in keys}


SAME = {
    "gaps": coco_dict(TRAIN, {"dog": 90, "cat": 7}),
    "from 0": coco_dict(TRAIN, {"dog": 0, "cat": 1}),
    "string ids": edited(lambda r: r | {"id": f"x{r['id']}"}, lambda r: r | {"image_id": f"x{r['image_id']}"}),
    "mixed ids": edited(
        annotations=lambda r: r | {"image_id": str(r["image_id"]), "category_id": r["category_id"] / 1}
    ),
    "annotation id 0": edited(annotations=lambda row: row | {"id": row["id"] - 1}),
    "bare": without("info")(edited(without("width", "height"), without("area", "iscrowd", "id"))),
    "backslashes": edited(lambda row: row | {"file_name": "C:\\old\\" + row["file_name"]}),
    "stale folders": edited(lambda row: row | {"file_name": "../../upload/1/" + row["file_name"]}),
    "quoted numbers": edited(annotations=lambda row: row | {"bbox": [*map(str, row["bbox"])], "iscrowd": False}),
}


@pytest.mark.parametrize("file", SAME.values(), ids=SAME)
def test_same_as_the_clean_file(tmp_path, file):
    coco(tmp_path, TRAIN, content=file)
    table = whole(tmp_path)
    assert (content(table), table.classes, table.sizes.tolist()) == (TRAIN, ("cat", "dog"), [[100, 80]] * 3)
    assert [score(table, as_detections(table), metric).map for metric in METRICS] == [1, 1, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(tmp_path, encoding):
    file = coco(tmp_path, TRAIN, tmp_path / "export.json")
    write(file, file.read_text().encode(encoding))
    assert content(whole(tmp_path)) == TRAIN


def test_classes_map_by_name_and_exports_keep_the_files_ids(tmp_path):
    roboflow = coco_dict(VAL, {"dog": 1, "cat": 5})
    roboflow["categories"] = [{"id": 0, "name": "pets", "supercategory": "none"}] + [
        category | {"supercategory": "pets"} for category in roboflow["categories"]
    ]
    coco(tmp_path / "train", TRAIN, content=coco_dict(TRAIN, {"cat": 1, "dog": 2}))
    coco(tmp_path / "valid", VAL, content=roboflow)
    data = load_dataset(tmp_path)
    assert (data.classes, content(data.train), content(data.val)) == (("cat", "dog"), TRAIN, VAL)
    write_detections(tmp_path / "out.json", data.val, as_detections(data.val))
    rows = json.loads((tmp_path / "out.json").read_text())
    assert [(row["image_id"], row["category_id"]) for row in rows] == [(1, 5), (1, 1), (2, 1)]


def test_crowds_keep_their_flag_for_training(tmp_path):
    coco(tmp_path, TRAIN, content=edited(annotations=lambda row: row | {"iscrowd": int(row["id"] == 2)}))
    assert whole(tmp_path).for_training().crowd.tolist() == [False, True, False]


def test_folders_in_file_name_tell_namesakes_apart(tmp_path):
    names = ["x\\1.jpg", "y/1.jpg", "1.jpg"]
    paths = [image(tmp_path / "images" / name.replace("\\", "/")) for name in names]
    write(tmp_path / "labels.json", json.dumps(edited(lambda row: row | {"file_name": names[row["id"] - 1]})))
    assert whole(tmp_path).paths.tolist() == [str(path) for path in paths]
    paths[0].unlink()
    with pytest.raises(DetectError, match="x/1.jpg"):
        whole(tmp_path)


def test_a_missing_image_is_not_taken_from_another_split(tmp_path):
    coco(tmp_path / "train2017", TRAIN, tmp_path / "annotations/instances_train2017.json")
    coco(tmp_path / "val2017", TRAIN, tmp_path / "annotations/instances_val2017.json")
    assert {path.parent.name for path in map(load_dataset(tmp_path).val.path, range(3))} == {"val2017"}
    (tmp_path / "val2017/b.jpg").unlink()
    with pytest.raises(DetectError, match="b.jpg: the image is missing"):
        load_dataset(tmp_path)


def test_annotations_without_a_box_or_an_image_are_counted(tmp_path):
    file = coco_dict(TRAIN)
    file["annotations"] += [file["annotations"][0] | change for change in ({"bbox": []}, {"image_id": 99})]
    coco(tmp_path / "train", TRAIN, content=file)
    coco(tmp_path / "val", VAL)
    data = load_dataset(tmp_path)
    assert content(data.train) == TRAIN
    assert set(problems(data)) == {"annotation_without_box", "annotation_without_image"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(coco_dict(TRAIN))[:-9], "malformed JSON"),
        (json.dumps(without("categories")(coco_dict(TRAIN))), "missing required field `categories`"),
        (json.dumps(edited(lambda row: row | {"id": 1})), "image id 1 is used more than once"),
        (json.dumps(edited(annotations=lambda row: row | {"category_id": 9})), "category_id 9"),
        (json.dumps(edited(annotations=lambda row: row | {"bbox": [1, 2]})), "bbox of annotations"),
    ],
    ids=["cut", "no categories", "repeated id", "unknown category", "short box"],
)
def test_faults(tmp_path, text, cause):
    write(tmp_path / "a.json", text)
    with pytest.raises(DetectError, match=f"a.json: .*{cause}"):
        load_split(tmp_path, ["a.json"], open_images=False)
    with pytest.raises(DetectError, match=f"a.json: .*{cause}"):
        whole(tmp_path, open_images=False)
