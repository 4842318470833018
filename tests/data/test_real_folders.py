"""Folders with one trait each, from public reports and real data sets."""

import json

import pytest

from detect.data.dataset import load_dataset
from detect.errors import DetectError
from detect.evaluation import score
from tests.data.writers import (
    SPLITS,
    TEST,
    TRAIN,
    VAL,
    as_detections,
    coco,
    coco_dict,
    content,
    dataset,
    image,
    problems,
    voc,
    voc_xml,
    whole,
    write,
    yolo,
    yolo_text,
)

ALL = TRAIN | VAL | TEST
BOX = (10, 20, 50, 60)


def everything(data):
    return content(data.train) | content(data.val)


def named_yolo(root, split, folder="images"):
    yolo(root / folder, split, root / folder.replace("images", "labels"))
    write(root / "classes.txt", "dog\ncat")


def test_a_folder_of_labels_for_each_class(tmp_path):
    for stem in "abcde":
        image(tmp_path / f"images/{stem}.jpg")
        for name in ("block", "chip"):
            write(tmp_path / f"labels/{name}/{stem}.xml", voc_xml([(name, *BOX)]))
    with pytest.raises(DetectError, match=r"1 fault.*\n.*data.train=\[labels/block, labels/chip\]'$"):
        load_dataset(tmp_path)
    data = load_dataset(tmp_path, ["labels/block", "labels/chip"])
    assert (everything(data), data.problems) == ({stem: [("block", *BOX), ("chip", *BOX)] for stem in "abcde"}, [])


def test_coco_files_for_the_same_images_are_joined(tmp_path):
    for name in ("dog", "cat"):
        coco(tmp_path, {stem: [(name, *BOX), ("emu", 1, 2, 30, 40)] for stem in "ab"}, tmp_path / f"{name}.json")
    assert everything(load_dataset(tmp_path, ["dog.json", "cat.json"]))["a"] == [
        ("dog", *BOX),
        ("emu", 1, 2, 30, 40),
        ("cat", *BOX),
    ]


@pytest.mark.parametrize("pattern", ["{}data", "{}set", "{}Images", "imgs{}"])
def test_split_words_glued_to_others(tmp_path, pattern):
    data = load_dataset(dataset(tmp_path, "yolo", {pattern.format(name): split for name, split in SPLITS.items()}))
    assert {name: content(table) for name, table in data.splits.items()} == SPLITS


@pytest.mark.parametrize("keys", ["valid = data/test.txt", "classes= 2\ntrain = x/train.txt\nvalid=x/test.txt\n"])
def test_darknets_valid_list_is_val_whatever_its_name(tmp_path, keys):
    yolo(tmp_path / "obj", TRAIN | VAL)
    write(tmp_path / "obj.names", "dog\ncat")
    write(tmp_path / "obj.data", keys)
    for name, split in (("train", TRAIN), ("test", VAL)):
        write(tmp_path / f"{name}.txt", "\n".join(f"data/obj/{stem}.jpg" for stem in split))
    data = load_dataset(tmp_path)
    assert (content(data.train), content(data.val), data.test) == (TRAIN, VAL, None)


def test_a_yaml_without_names_still_gives_the_splits(tmp_path):
    named_yolo(tmp_path, TRAIN, "images/day")
    named_yolo(tmp_path, VAL, "images/night")
    write(tmp_path / "data.yaml", "train: images/day\nval: images/night\nnc: 2")
    assert content(load_dataset(tmp_path).val) == VAL


@pytest.mark.parametrize("prefix", ["license_plate_", "readme_", "classes.txt_"])
def test_labels_named_like_other_text_files(tmp_path, prefix):
    split = {prefix + stem: objects for stem, objects in ALL.items()}
    named_yolo(tmp_path, split)
    assert everything(load_dataset(tmp_path)) == split


@pytest.mark.parametrize("start", [".\\images\\", "..\\set\\images\\"])
def test_paths_that_begin_with_dots_and_backslashes(tmp_path, start):
    named_yolo(tmp_path / "yolo", ALL)
    write(tmp_path / "yolo/train.txt", "\n".join(f"{start}{stem}.jpg" for stem in ALL))
    file = coco_dict(ALL)
    file["images"] = [row | {"file_name": start + row["file_name"]} for row in file["images"]]
    coco(tmp_path / "coco/images", ALL, tmp_path / "coco/result.json", file)
    assert everything(load_dataset(tmp_path / "yolo")) == everything(load_dataset(tmp_path / "coco")) == ALL


def test_the_same_stems_in_each_splits_data_folder(tmp_path):
    other = dict(zip(TRAIN, [*VAL.values(), []], strict=True))
    for name, split in (("train", TRAIN), ("val", other)):
        voc(tmp_path / name / "data", split, tmp_path / name / "labels")
    data = load_dataset(tmp_path)
    assert (content(data.train), content(data.val), data.problems) == (TRAIN, other, [])


def test_comments_in_lists_and_a_yaml_list_of_images(tmp_path):
    voc(tmp_path / "voc/JPEGImages", ALL, tmp_path / "voc/Annotations")
    write(tmp_path / "voc/ImageSets/Main/train.txt", "# the first batch\n" + "\n".join(ALL))
    named_yolo(tmp_path / "yolo", ALL)
    write(tmp_path / "yolo/val.txt", "#held out\n" + "\n".join(f"images/{stem}.jpg" for stem in VAL))
    write(tmp_path / "yolo/data.yaml", f"val: val.txt\ntrain: {[f'images/{stem}.jpg' for stem in TRAIN]}")
    assert everything(load_dataset(tmp_path / "voc")) == ALL
    data = load_dataset(tmp_path / "yolo")
    assert (content(data.train), content(data.val)) == (TRAIN, VAL)


def test_other_spellings_of_cocos_keys(tmp_path):
    split = dict(zip("321", TRAIN.values(), strict=True))  # The images' ids are 1, 2 and 3.
    file = coco(tmp_path, split, tmp_path / "export.json")
    text = file.read_text()
    write(file, text.replace("file_name", "filename"))
    assert content(whole(tmp_path)) == split
    for right, wrong in (("file_name", "picture"), ("annotations", "annotation")):
        write(file, text.replace(right, wrong))
        with pytest.raises(DetectError, match=f"`{right}`"):
            whole(tmp_path)


@pytest.mark.parametrize(("degrees", "extent"), [(90, (46, 10, 54, 70)), (30, (22.02, 21.54, 77.98, 58.46))])
def test_cvats_rotated_boxes(tmp_path, degrees, extent):
    split = {"a": [("bar", 20, 36, 80, 44)]}
    file = coco_dict(split)
    file["annotations"][0]["attributes"] = {"occluded": False, "rotation": degrees}
    coco(tmp_path / "coco", split, content=file)
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}.0</value></attribute></attributes>"
    voc(tmp_path / "voc", split)
    write(tmp_path / "voc/a.xml", voc_xml(split["a"]).replace("</object>", f"{attribute}</object>"))
    for format in ("coco", "voc"):
        data = load_dataset(tmp_path / format, ["."], ["."])
        assert data.train.boxes[0].tolist() == pytest.approx(extent, abs=0.01)
        assert problems(data)["rotated_box"][0] == 1


def test_keypoints_that_no_yaml_announces(tmp_path):
    named_yolo(tmp_path, {"a": []})
    box = yolo_text([("dog", *BOX)]).strip()
    write(tmp_path / "labels/a.txt", f"{box} 0.2 0.3 2 0 0 0 0.4 0.7 1")
    assert content(whole(tmp_path)) == {"a": [("dog", *BOX)]}
    write(tmp_path / "labels/a.txt", f"{box} 0.2 0.3 0.4 0.7")
    with pytest.raises(DetectError, match=r"polygons, or boxes followed by keypoints.*kpt_shape: \[2, 2\]"):
        whole(tmp_path)
    for line, expected in (("kpt_shape: [2, 2]", BOX), ("task: segment", (20, 24, 40, 56))):
        write(tmp_path / "data.yaml", f"train: images\n{line}")
        assert content(whole(tmp_path)) == {"a": [("dog", *expected)]}
    write(tmp_path / "labels/a.txt", "0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6")  # a rotated box's corners, which fit both
    (tmp_path / "data.yaml").unlink()
    assert content(whole(tmp_path)) == {"a": [("dog", 40, 32, 60, 48)]}


@pytest.mark.parametrize("evidence", ["a box", "the tool's name"])
def test_upright_boxes_under_a_stored_size_are_not_turned(tmp_path, evidence):
    split = {"a": [("dog", *BOX)], "b": [("dog", 10, 70, 40, 95 if evidence == "a box" else 79)]}
    file = coco_dict(split) | {"info": {} if evidence == "a box" else {"contributor": "Label Studio"}}
    write(tmp_path / "result.json", json.dumps(file))
    for stem in split:
        image(tmp_path / f"{stem}.jpg", orientation=6)
    assert content(whole(tmp_path)) == split


def test_label_studios_ids_are_in_its_notes(tmp_path):
    yolo(tmp_path / "images", ALL, tmp_path / "labels", classes=["", "dog", "cat"])
    write(tmp_path / "classes.txt", "dog\ncat\nvan")
    notes = {"categories": [{"id": number, "name": name} for number, name in enumerate(["dog", "cat", "van"], 1)]}
    write(tmp_path / "notes.json", json.dumps(notes))
    assert content(whole(tmp_path)) == ALL


def test_labelmes_unused_background_is_no_class(tmp_path):
    coco(tmp_path, ALL, content=coco_dict(ALL, {"__ignore__": -1, "_background_": 0, "dog": 1, "cat": 2}))
    assert load_dataset(tmp_path).classes == ("cat", "dog")


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
def test_repeated_boxes(tmp_path, format):
    doubled = {name: {stem: objects * 2 for stem, objects in SPLITS[name].items()} for name in ("train", "val")}
    data = load_dataset(dataset(tmp_path, format, doubled))
    assert (content(data.train.for_training()), problems(data)["repeated_box"][0]) == (TRAIN, 6)
    assert score(data.val, as_detections(data.val.for_training()), "voc12").map == (1 if format == "yolo" else 0.5)


def test_unfinished_labelling_is_not_background(tmp_path):
    named_yolo(tmp_path, ALL)
    for number in range(7):
        image(tmp_path / f"images/site#{number}.jpg")
    write(tmp_path / "labels/site_0.txt", yolo_text(TRAIN["a"]))
    data = load_dataset(tmp_path)
    assert everything(data) == ALL
    assert {kind: count for kind, (count, _) in problems(data).items()} == {
        "unfinished_labelling": 7,
        "label_without_image": 1,
    }
    assert any("data.missing_labels=background" in line for line in data.summary())
    kept = load_dataset(tmp_path, missing_labels="background")
    assert (len(everything(kept)), problems(kept)["missing_label"][0]) == (13, 7)


@pytest.mark.parametrize(("encoding", "name"), [("gb2312", "方块"), ("Shift_JIS", "猫"), ("EUC-KR", "개")])
def test_xml_in_a_multi_byte_encoding(tmp_path, encoding, name):
    image(tmp_path / "a.jpg")
    xml = f'<?xml version="1.0" encoding="{encoding}"?><!-- a comment -->{voc_xml([(name, *BOX)])}'
    write(tmp_path / "a.xml", xml.encode(encoding))
    assert content(whole(tmp_path)) == {"a": [(name, *BOX)]}


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("annotations_train.json", '{"a": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator"),
    ],
)
def test_formats_that_are_not_read_are_named_with_the_way_on(tmp_path, file, text, name):
    image(tmp_path / "a.jpg")
    write(tmp_path / file, text)
    with pytest.raises(DetectError, match=f"{file} is .*{name}.*\n.*COCO"):
        load_dataset(tmp_path)


def test_every_file_is_used_or_counted(tmp_path):
    dataset(tmp_path, "coco", SPLITS)
    image(tmp_path / "train/forgotten.jpg")
    for name in ("train/IMG_1.HEIC", "README.md", "val/d.json"):
        write(tmp_path / name, '{"shapes": []}')
    data = load_dataset(tmp_path)
    assert problems(data) == {
        "unsupported_image": (1, ["train/IMG_1.HEIC"]),
        "unused_image": (1, ["train/forgotten.jpg"]),
        "unused_label": (1, ["val/d.json"]),
    }
    assert data.other_files == ["README.md"]


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
@pytest.mark.parametrize("damage", ["absent", "cut short"])
def test_bad_validation_images_are_named_at_the_start_with_the_way_on(tmp_path, format, damage):
    dataset(tmp_path, format, SPLITS)
    for name in ("train", "val") if format != "coco" else ():
        write(tmp_path / f"{name}.txt", "\n".join(f"{name}/{stem}.jpg" for stem in SPLITS[name]))
    victim = tmp_path / "val/e.jpg"
    victim.unlink() if damage == "absent" else write(victim, victim.read_bytes()[:-20])
    with pytest.raises(DetectError, match=r"val/e\.(jpg|xml).*\n.*data.skip_unreadable=true"):
        load_dataset(tmp_path)
    data = load_dataset(tmp_path, skip_unreadable=True)
    assert (content(data.val), problems(data)["unreadable_image"][0]) == ({"d": VAL["d"]}, 1)


def test_a_few_damaged_training_images_are_counted_and_many_are_a_fault(tmp_path):
    dataset(tmp_path, "voc", SPLITS)
    write(tmp_path / "train/a.jpg", (tmp_path / "train/a.jpg").read_bytes()[:2000])
    assert problems(load_dataset(tmp_path))["unreadable_image"] == (1, ["train/a.jpg"])
    write(tmp_path / "train/c.jpg", (tmp_path / "train/c.jpg").read_bytes()[:2000])
    with pytest.raises(DetectError, match="2 faults"):
        load_dataset(tmp_path)
