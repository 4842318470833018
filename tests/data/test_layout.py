"""Folders as labelling tools export them, read with no settings."""

import json

import pytest

from detect.data.dataset import load_dataset, load_split
from detect.data.splits import name_of_data
from detect.errors import DetectError
from tests.data.writers import SPLITS, TEST, TRAIN, VAL, coco, coco_dict, content, image, problems, voc, write, yolo

ALL = TRAIN | VAL | TEST
ROBOFLOW = {"train": TRAIN, "valid": VAL, "test": TEST}
NAMES = "names: [dog, cat]\n"


def devkit(root):
    voc(root / "JPEGImages", ALL, root / "Annotations")
    image(root / "SegmentationClass/a.png")
    for name, split in (SPLITS | {"trainval": TRAIN | VAL, "train_val": TEST, "cat_train": VAL}).items():
        write(root / f"ImageSets/Main/{name}.txt", "\n".join(split))
    write(root / "ImageSets/Segmentation/train.txt", "d")


def cvat_voc(root):
    voc(root / "JPEGImages", ALL, root / "Annotations")
    write(root / "labelmap.txt", "dog:1,2,3::")
    for name, split in (("Train", TRAIN), ("Validation", VAL), ("Test", TEST)):
        write(root / f"ImageSets/Main/{name}.txt", "\n".join(split))


def roboflow_voc(root):
    for name, split in ROBOFLOW.items():
        voc(root / name, split)


def voc_with_one_label_folder(root):
    for name, split in SPLITS.items():
        voc(root / "images" / name, split, root / "annotations")


def roboflow_coco(root):
    for name, split in ROBOFLOW.items():
        coco(root / name, split)


def coco_own(root):
    for name, split in SPLITS.items():
        coco(root / f"{name}2017", split, root / f"annotations/instances_{name}2017.json")
        write(root / f"annotations/captions_{name}2017.json", json.dumps(coco_dict(TEST)))
        write(root / f"annotations/person_keypoints_{name}2017.json", json.dumps(coco_dict(TEST)))


def cvat_coco(root):
    for name, split in (("Train", TRAIN), ("Validation", VAL), ("Test", TEST)):
        coco(root / "images" / name, split, root / f"annotations/instances_{name}.json")


def roboflow_yolo(root):
    for name, split in ROBOFLOW.items():
        yolo(root / name / "images", split, root / name / "labels")
    yolo(root.parent / "train/images", TEST, root.parent / "train/labels")  # where ../train really leads
    write(root / "data.yaml", NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images")
    write(root / "README.roboflow.txt", "Exported")


def ultralytics(root):
    for name, split in (("one", TRAIN), ("two", VAL), ("test", TEST)):
        yolo(root / "images" / name, split, root / "labels" / name)
    write(root / "pets.yaml", NAMES + "path: /content/pets\ntrain: [images/one]\nval: D:\\pets\\images\\two\ntest:")


def cvat_darknet(root):
    for name, split in (("train", TRAIN), ("Validation", VAL), ("test", TEST)):
        yolo(root / f"obj_{name}_data", split)
        write(root / f"{name}.txt", "\n".join(f"data/obj_{name}_data/{stem}.jpg" for stem in split))
    write(root / "obj.names", "dog\ncat")


def cvat_ultralytics(root):
    for name, split in SPLITS.items():
        yolo(root / "images" / name, split, root / "labels" / name)
        write(root / f"{name}.txt", "\n".join(f"data/images/{name}/{stem}.jpg" for stem in split))
    write(root / "data.yaml", NAMES + "path: .\ntrain: train.txt\nval: val.txt\ntest: test.txt")


def labelimg_voc(root):
    voc(root, ALL)


def kaggle_voc(root):
    voc(root / "images", ALL, root / "annotations")


def voc_in_odd_folders(root):
    voc(root / "my photos", ALL, root / "my boxes")


def voc_sorted_by_class(root):
    voc(root / "train", TRAIN)
    voc(root / "tram", VAL | TEST)


def labelimg_yolo(root):
    yolo(root, ALL)
    write(root / "classes.txt", "dog\ncat")


def label_studio_yolo(root):
    yolo(root / "images", ALL, root / "labels")
    write(root / "classes.txt", "dog\ncat")
    write(root / "notes.json", '{"categories": [{"id": 0, "name": "dog"}], "info": {}}')


def label_studio_coco(root):
    coco(root / "images", ALL, root / "result.json")


def roboflow_yolo_unsplit(root):
    yolo(root / "train/images", ALL, root / "train/labels")
    write(root / "data.yaml", NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images")


def add_junk(root):
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        for name in (".DS_Store", "._a.jpg", "._a.xml", "._a.txt", "._data.yaml", "._x.json", "Thumbs.db"):
            write(folder / name, b"\0\5\x16\7names")
    write(root / "__MACOSX/train/a.xml", "junk")
    image(root / "runs/first/images/a.jpg")
    write(root / "runs/first/metrics.jsonl", "")


WITH_SPLITS = [devkit, cvat_voc, roboflow_voc, voc_with_one_label_folder, roboflow_coco, coco_own, cvat_coco]
WITH_SPLITS += [roboflow_yolo, ultralytics, cvat_darknet, cvat_ultralytics]
WITHOUT = [labelimg_voc, kaggle_voc, voc_in_odd_folders, voc_sorted_by_class, labelimg_yolo, label_studio_yolo]
WITHOUT += [label_studio_coco, roboflow_yolo_unsplit]


@pytest.mark.parametrize("wrapper", ["", "unzipped"])
@pytest.mark.parametrize("export", WITH_SPLITS)
def test_exports_with_splits(tmp_path, export, wrapper):
    root = tmp_path / "test" / "set"  # Folders above the root say nothing about splits.
    export(root / wrapper)
    if export is roboflow_yolo and wrapper:
        (root / "train").rename(tmp_path / "elsewhere")
    add_junk(root)
    data = load_dataset(root)
    assert {name: content(table) for name, table in data.splits.items()} == SPLITS
    assert (data.classes, data.problems, data.split_seed) == (("cat", "dog"), [], None)
    assert content(load_split(root)) == VAL


@pytest.mark.parametrize("export", WITHOUT)
def test_exports_without_splits(tmp_path, export):
    export(tmp_path)
    add_junk(tmp_path)
    data = load_dataset(tmp_path)
    assert content(data.train) | content(data.val) == ALL
    assert (len(data.train) + len(data.val), data.split_seed, data.test) == (len(ALL), 0, None)
    assert set(problems(data)) == ({"missing_split"} if export is roboflow_yolo_unsplit else set())
    assert content(load_split(tmp_path)) == content(load_split(tmp_path, open_images=False)) == content(data.val)


def test_two_years_of_voc(tmp_path):
    for year, train, val in (("2007", TRAIN, VAL), ("2012", {"g": TRAIN["a"]}, {"h": VAL["d"]})):
        voc(tmp_path / f"VOC{year}/JPEGImages", train | val, tmp_path / f"VOC{year}/Annotations")
        for name, split in (("train", train), ("val", val), ("trainval", train | val)):
            write(tmp_path / f"VOC{year}/ImageSets/Main/{name}.txt", "\n".join(split))
    assert list(content(load_dataset(tmp_path).train)) == ["a", "b", "c", "g"]
    sources = [f"VOC{year}/ImageSets/Main/{name}.txt" for year, name in [(2007, "train"), (2012, "trainval")] * 2]
    data = load_dataset(tmp_path, sources, ["VOC2007/ImageSets/Main/val.txt"])
    assert (data.train.names.tolist(), content(data.val)) == (["a", "b", "c", "g", "h"], VAL)


def test_a_test_split_is_never_trained_on(tmp_path):
    voc(tmp_path, TRAIN | VAL)
    voc(tmp_path / "test", TEST)
    write(tmp_path / "copy.jpg", (tmp_path / "test/f.jpg").read_bytes())
    write(tmp_path / "copy.xml", (tmp_path / "test/f.xml").read_bytes())
    for train in ([], ["."]):
        data = load_dataset(tmp_path, train)
        assert (content(data.train) | content(data.val), content(data.test)) == (TRAIN | VAL, TEST)
        assert "copy.jpg" in problems(data)["test_image_in_train"][1]


def test_a_broken_test_split_stops_nothing(tmp_path):
    devkit(tmp_path)
    write(tmp_path / "Annotations/f.xml", "<")
    data = load_dataset(tmp_path)
    assert (content(data.train), data.test) == (TRAIN, None)
    assert "unreadable_test" in problems(data)


def test_one_key_given_and_the_other_found(tmp_path):
    devkit(tmp_path)
    assert content(load_dataset(tmp_path, ["ImageSets/Main/train.txt"]).val) == VAL
    data = load_dataset(tmp_path, val=["ImageSets/Main/test.txt"])
    assert (content(data.train), content(data.val), data.test) == (TRAIN, TEST, None)
    data = load_dataset(tmp_path, ["ImageSets/Main/trainval.txt"])
    assert (data.split_seed, data.shared_images, len(data.train) + len(data.val)) == (0, 0, 5)
    assert content(load_split(tmp_path, train=["ImageSets/Main/trainval.txt"])) == content(data.val)


def test_labels_that_no_list_names_are_counted(tmp_path):
    devkit(tmp_path)
    voc(tmp_path / "JPEGImages", {"new": TRAIN["a"]}, tmp_path / "Annotations")
    assert problems(load_dataset(tmp_path)) == {"outside_splits": (1, ["Annotations/new.xml"])}


def test_two_formats_name_the_key_that_settles_it(tmp_path):
    kaggle_voc(tmp_path)
    label_studio_yolo(tmp_path)
    with pytest.raises(DetectError, match="data.format=voc or data.format=yolo"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, format="yolo").formats == ("yolo",)
    assert load_dataset(tmp_path, ["annotations"]).formats == ("voc",)


def test_two_coco_files_name_the_key_that_settles_it(tmp_path):
    coco(tmp_path, ALL, tmp_path / "old.json")
    coco(tmp_path, ALL, tmp_path / "new.json")
    with pytest.raises(DetectError, match=r"(?s)new.json, old.json.*data.train="):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, ["new.json"]).split_seed == 0


def test_missing_root_or_source(tmp_path):
    roboflow_voc(tmp_path / "photos")
    with pytest.raises(DetectError, match="does not exist. Did you mean 'photos'"):
        load_dataset(tmp_path / "fotos")
    with pytest.raises(DetectError, match="data.val: .* Did you mean 'valid'"):
        load_dataset(tmp_path / "photos", val=["val"])


@pytest.mark.parametrize("export", [each for each in WITHOUT if each is not label_studio_coco])
@pytest.mark.parametrize("run", ["run", "set/runs/first"])
def test_a_saved_split_can_be_given_as_the_source(tmp_path, export, run):
    export(tmp_path / "set")
    data = load_dataset(tmp_path / "set", seed=5)
    data.save(tmp_path / run)
    assert content(load_split(tmp_path / "set", [str(tmp_path / run / "split/val.txt")])) == content(data.val)


@pytest.mark.parametrize(
    ("folder", "name"), [("birds/dataset", "birds"), ("birds/data/Images v2", "birds"), ("data/fish data", "fish data")]
)
def test_a_run_is_named_by_the_folder_that_tells(tmp_path, folder, name):
    assert name_of_data(tmp_path / folder) == name
