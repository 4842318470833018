import pytest

from detect.data.dataset import load_dataset
from detect.errors import DetectError
from tests.data.writers import TRAIN, VAL, content, image, problems, whole, write, yolo, yolo_text

CLEAN = yolo_text(TRAIN["a"])
POLYGONS = ["0 0.1 0.25 0.5 0.3 0.2 0.75\n", "1 0 0 0.33 0 0.33 0.2125 0 0.2125\n"]


def one(root, text, names="names: [dog, cat]", file="data.yaml"):
    image(root / "images/a.jpg")
    write(root / "labels/a.txt", text)
    write(root / file, names)
    return whole(root)


@pytest.mark.parametrize(
    "text",
    [
        "".join(POLYGONS),
        POLYGONS[0] + CLEAN.splitlines()[1],
        CLEAN.replace(" ", "\t"),
        "\n" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("\n1 ", "\n1.0 "),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
    ids=["polygons", "mixed", "tabs", "blank lines", "decimal id", "bom", "utf-16"],
)
def test_same_as_the_clean_file(tmp_path, text):
    assert content(one(tmp_path, text)) == {"a": TRAIN["a"]}


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("pets.yml", "names:\n  - dog\n  - cat"),
        ("data.yaml", "\ufeffnames:\r\n  1: cat\r\n  0: dog"),
        ("classes.txt", "dog\r\ncat\r\n\r\n"),
        ("labels/classes.txt", "dog\ncat"),
        ("obj.names", "dog\ncat"),
    ],
)
def test_names(tmp_path, file, names):
    assert content(one(tmp_path, CLEAN, names, file)) == {"a": TRAIN["a"]}


def test_names_stay_text_and_nothing_is_run(tmp_path):
    marker = tmp_path / "ran"
    names = f"names: [no, 007]\ndownload: open('{marker}', 'w')\nx: !!python/object/apply:os.mkdir ['{marker}']"
    assert one(tmp_path, CLEAN, names).classes == ("007", "no")
    assert not marker.exists()


def test_keypoints_are_no_polygon(tmp_path):
    text = CLEAN.replace("\n", " 0.9 0.9 0.8 0.8\n")
    assert content(one(tmp_path, text, "names: [dog, cat]\nkpt_shape: [2, 2]")) == {"a": TRAIN["a"]}


def test_images_through_a_symbolic_link(tmp_path):
    yolo(tmp_path / "disk/photos", TRAIN, tmp_path / "set/labels")
    write(tmp_path / "set/classes.txt", "dog\ncat")
    (tmp_path / "set/images").symlink_to(tmp_path / "disk/photos")
    assert content(whole(tmp_path / "set")) == TRAIN


def test_backgrounds_orphans_and_no_names(tmp_path):
    yolo(tmp_path / "images/train", TRAIN, tmp_path / "labels/train")
    yolo(tmp_path / "images/val", VAL, tmp_path / "labels/val")
    image(tmp_path / "images/train/d.jpg")  # Its namesake in val has labels.
    write(tmp_path / "labels/train/gone.txt", CLEAN)
    data = load_dataset(tmp_path)
    assert {stem: len(objects) for stem, objects in content(data.train).items()} == {"a": 2, "b": 1, "c": 0, "d": 0}
    assert problems(data) == {
        "missing_label": (1, ["images/train/d.jpg"]),
        "label_without_image": (1, ["labels/train/gone.txt"]),
        "unnamed_classes": (2, ["0", "1"]),
    }


def test_no_label_at_all(tmp_path):
    with pytest.raises(DetectError, match="No validation image has any label"):
        one(tmp_path, "")
    with pytest.raises(DetectError, match="No training image has any label"):
        load_dataset(tmp_path)
    (tmp_path / "labels/a.txt").unlink()
    with pytest.raises(DetectError, match="No labels were found"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 30 40 40 40", "look like pixels"),
        ("2 0.5 0.5 0.1 0.1", "count from 1"),
        ("0 0.5 0.5 0.1 0.1 0.93", "confidence"),
        ("0 0,5 0,5 0,1 0,1", "decimal points"),
        ("-1 0.5 0.5 0.1 0.1", "whole number"),
    ],
)
def test_faults_name_the_file_the_line_and_the_cause(tmp_path, row, cause):
    with pytest.raises(DetectError, match=f"labels/a.txt: line 3: .*{cause}"):
        one(tmp_path, CLEAN + row)


def test_lists_of_names_that_disagree(tmp_path):
    for day, names in (("monday", "dog\ncat"), ("tuesday", "cat\ndog")):
        yolo(tmp_path / day, {day: TRAIN["a"]}, classes=names.split())
        write(tmp_path / day / "classes.txt", names)
    with pytest.raises(DetectError, match="class names differ.*data.train"):
        load_dataset(tmp_path)
    data = load_dataset(tmp_path, ["monday", "tuesday"])
    assert content(data.train) | content(data.val) == {"monday": TRAIN["a"], "tuesday": TRAIN["a"]}
