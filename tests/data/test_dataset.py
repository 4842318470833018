"""What holds for every format."""

import json

import numpy as np
import pytest
from PIL import Image

from detect.data.dataset import load_dataset, load_split
from detect.errors import DetectError
from detect.evaluation import METRICS, Detections, score
from detect.utils import limits
from detect.utils.images import read_image
from tests.data.writers import (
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
    yolo_text,
)

FORMATS = ("voc", "coco", "yolo")
every_format = pytest.mark.parametrize("format", FORMATS)


def load(root, format, train=TRAIN, val=VAL):
    return load_dataset(dataset(root, format, {"train": train, "val": val}))


def counts(data):
    return {problem.kind: problem.count for problem in data.problems}


def random_split(images, seed=0):
    random = np.random.default_rng(seed)

    def draw():
        x, y, width, height = random.integers((0, 0, 3, 3), (50, 40, 50, 40)).tolist()
        return str(random.choice(["dog", "cat", "Emu"])), x, y, x + width, y + height

    return {f"{number:03}": [draw() for _ in range(random.integers(4))] for number in random.permutation(images)}


def test_three_formats_give_one_table_one_split_and_one_score(tmp_path):
    results = []
    for format in FORMATS:
        data = load_dataset(dataset(tmp_path / format, format, {"all": random_split(40)}))
        table, random = data.train, np.random.default_rng(0)
        boxes = table.boxes + random.uniform(-1.4, 1.4, table.boxes.shape)
        found = Detections(table.owners(), boxes, random.random(len(boxes)), table.labels)
        columns = ("sizes", "offsets", "boxes", "labels", "difficult", "crowd", "areas")
        arrays = [getattr(table, name).tolist() for name in columns]
        results.append((data.classes, arrays, list(content(data.val)), [score(table, found, m) for m in METRICS]))
    assert results[0] == results[1] == results[2]
    assert results[0][0] == ("Emu", "cat", "dog")
    assert 0.3 < results[0][3][2].map < 0.95


@every_format
def test_box_repairs(tmp_path, format):
    swapped = ("dog", 50, 60, 11, 21) if format == "voc" else ("dog", 51, 61, 11, 21)  # voc_xml adds 1 to x1 and y1
    mended = ("dog", 10, 20, 51, 61) if format == "voc" else ("dog", 11, 21, 51, 61)
    others = [("cat", 90, 70, 103, 82), ("cat", 5, 5, 6, 30), ("cat", 105, 5, 120, 30)]
    data = load(tmp_path, format, {"a": [swapped, *others]})
    assert content(data.train) == {"a": [mended, *others]}
    assert content(data.train.for_training()) == {"a": [mended, ("cat", 90, 70, 100, 80)]}
    assert counts(data) == {"swapped_corners": 1, "past_edge": 1, "tiny_box": 1, "outside_box": 1}


@every_format
def test_spellings_merge(tmp_path, format):
    box = (1, 2, 30, 40)
    data = load(
        tmp_path, format, {"a": [("Dog", 3, 4, 30, 40), ("dog", *box), ("dog ", 5, 6, 30, 40)]}, {"b": [("DOG", *box)]}
    )
    assert (data.classes, data.train.labels.tolist(), data.val.labels.tolist()) == (("dog",), [0, 0, 0], [0])
    assert problems(data) == {"class_spelling": (2, ["'DOG' -> 'dog'", "'Dog' -> 'dog'"])}


@every_format
@pytest.mark.parametrize("name", ["background", "no", "1", "<b>é"])
def test_a_single_class_of_any_name(tmp_path, format, name):
    data = load(tmp_path, format, {"a": [(name, 1, 2, 30, 40)]}, {"b": [(name, 1, 2, 30, 40)]})
    assert f"1 class: {name}" in data.summary()
    assert score(data.val, as_detections(data.val), "voc07").per_class == {name: 1}


@every_format
def test_more_than_100_objects(tmp_path, format):
    grid = [("dog", x, y, x + 5, y + 5) for x in range(0, 90, 6) for y in range(0, 72, 6)]
    table = load(tmp_path, format, val={"d": grid}).val
    assert table.detection_limit(100) == 180
    assert [score(table, as_detections(table), metric).map for metric in METRICS] == [1, 1, 1]


@every_format
def test_classes_that_one_split_lacks(tmp_path, format):
    data = load(tmp_path, format, val={"d": [("dog", 1, 2, 30, 40), ("emu", 1, 2, 30, 40)]})
    assert problems(data) == {"class_not_in_train": (1, ["emu"]), "class_not_in_val": (1, ["cat"])}
    for metric in METRICS:
        scores = score(data.val, as_detections(data.val).select(np.array([0])), metric)
        assert (scores.per_class, scores.map) == ({"cat": None, "dog": 1, "emu": 0}, 0.5)


def test_a_checkpoints_classes_come_first(tmp_path):
    table = load_split(dataset(tmp_path, "coco", {"val": VAL}), classes=["Dog", "emu"])
    assert (table.classes, table.labels.tolist()) == (("Dog", "emu", "cat"), [2, 0, 0])


@every_format
def test_the_same_image_in_train_and_val(tmp_path, format):
    assert load(tmp_path, format).shared_images == 0
    write(tmp_path / "val/e.jpg", (tmp_path / "train/a.jpg").read_bytes())
    data = load_dataset(tmp_path)
    assert (data.shared_images, problems(data)) == (1, {"shared_image": (1, ["val/e.jpg"])})


@pytest.mark.parametrize("format", ["voc", "coco"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_labels_on_a_rotated_photo(tmp_path, format, orientation, frame):
    pixels = np.zeros((80, 100, 3), np.uint8)
    pixels[20:30, 10:50] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    rows, columns = np.nonzero(read_image(tmp_path / "a.png")[..., 0])
    seen = [("dog", *map(int, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)))]
    objects, size = ([("dog", 10, 20, 50, 30)], (100, 80)) if frame == "stored" else (seen, (80, 100))
    if format == "voc":
        write(tmp_path / "a.xml", voc_xml(objects, size))
    else:
        write(tmp_path / "a.json", json.dumps(coco_dict({"a": objects}, size=size)).replace("a.jpg", "a.png"))
    data = load_dataset(tmp_path, ["."], ["."])
    assert (content(data.train), data.train.sizes.tolist()) == ({"a": seen}, [[80, 100]])
    assert set(counts(data)) == {"shared_image"} | ({"turned_labels"} if frame == "stored" else set())


@pytest.mark.parametrize(
    ("orientation", "file", "text"),
    [
        (6, "a.txt", yolo_text(TRAIN["a"], size=(80, 100))),
        (6, "a.xml", voc_xml(TRAIN["a"], (0, 0))),
        (3, "a.xml", voc_xml(TRAIN["a"])),
    ],
    ids=["yolo", "no size", "upside down"],
)
def test_rotation_that_cannot_be_told_is_counted(tmp_path, orientation, file, text):
    image(tmp_path / "a.jpg", orientation=orientation)
    write(tmp_path / file, text)
    write(tmp_path / "classes.txt", "dog\ncat")
    data = load_dataset(tmp_path, ["."], ["."])
    assert (content(data.train), problems(data)["uncertain_rotation"]) == ({"a": TRAIN["a"]}, (1, [file]))


def test_all_faults_are_named_at_once(tmp_path):
    voc(tmp_path / "JPEGImages", TRAIN | VAL, tmp_path / "Annotations")
    write(tmp_path / "ImageSets/Main/train.txt", "a\nb\nc\nnowhere")
    write(tmp_path / "ImageSets/Main/val.txt", "d\ne")
    (tmp_path / "JPEGImages/a.jpg").unlink()
    write(tmp_path / "JPEGImages/b.jpg", "<html>")
    write(tmp_path / "Annotations/e.xml", "<annotation>")
    with pytest.raises(DetectError, match="4 faults") as error:
        load_dataset(tmp_path)
    assert all(name in str(error.value) for name in ("a.xml", "b.jpg", "e.xml", "nowhere"))


def test_all_faults_of_coco_files_are_named_at_once(tmp_path):
    coco(tmp_path / "train", TRAIN)
    write(coco(tmp_path / "valid", VAL), "")
    (tmp_path / "train/a.jpg").unlink()
    write(tmp_path / "train/b.jpg", "")
    with pytest.raises(DetectError, match=r"(?s)train/a.jpg.*train/b.jpg.*valid/_annotations.coco.json: malformed"):
        load_dataset(tmp_path)


@every_format
def test_edited_labels_are_used_and_no_file_is_changed(tmp_path, format):
    def snapshot():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    load(tmp_path, format)
    edited = TRAIN | {"b": [("cat", 41, 11, 100, 80)]}
    dataset(tmp_path, format, {"train": edited})
    before = snapshot()
    assert content(load_dataset(tmp_path).train) == edited
    assert snapshot() == before


def test_a_made_split(tmp_path):
    rare = {"r1": [("pair", 1, 2, 30, 40)], "r2": [("pair", 1, 2, 30, 40)], "r3": [("once", 1, 2, 30, 40)]}
    copies = {f"p_jpg.rf.{number}": TRAIN["a"] for number in range(3)} | {"twin": TRAIN["a"]}
    voc(tmp_path / "here", random_split(43) | rare | copies)
    write(tmp_path / "here/twin.jpg", (tmp_path / "here/007.jpg").read_bytes())
    chosen = [set(content(load_dataset(tmp_path / "here", seed=seed).val)) for seed in range(12)]
    assert len(set(map(frozenset, chosen))) == 12
    for stems in chosen:
        assert 10 <= len(stems) <= 12
        assert len(stems & {"r1", "r2"}) == 1
        assert "r3" not in stems
        assert ("twin" in stems) == ("007" in stems)
        assert sum(".rf." in stem for stem in stems) in (0, 3)

    moved = (tmp_path / "here").rename(tmp_path / "there")
    data = load_dataset(moved, seed=3)
    assert set(content(data.val)) == set(content(load_split(moved, seed=3))) == chosen[3]
    assert any("made a seeded" in line for line in data.summary())
    data.save(tmp_path / "run")
    assert content(load_split(moved, [str(tmp_path / "run/split/val.txt")])) == content(data.val)
    assert json.loads((tmp_path / "run/problems.json").read_text())[0]["files"] == ["once"]


def test_copies_of_one_image_are_parted_as_a_last_resort_and_counted(tmp_path):
    voc(tmp_path, {str(number): TRAIN["a"] for number in range(10)})
    for number in range(1, 10):
        write(tmp_path / f"{number}.jpg", (tmp_path / "0.jpg").read_bytes())
    data = load_dataset(tmp_path)
    assert (len(data.train), len(data.val), data.shared_images) == (8, 2, 2)


def test_too_few_images_to_split(tmp_path):
    voc(tmp_path, {"a": TRAIN["a"], "b": []})
    with pytest.raises(DetectError, match="too few labelled images"):
        load_dataset(tmp_path)


def test_a_summary_line_names_the_first_few_files(tmp_path):
    dataset(tmp_path, "voc", {"train": TRAIN, "val": VAL})
    for number in range(5):
        image(tmp_path / f"train/\x1b{number}.jpg")
    data = load_dataset(tmp_path)
    assert data.summary()[-1].endswith(r": 5 (train/\x1b0.jpg, train/\x1b1.jpg, train/\x1b2.jpg, ...)")
    assert len(data.problems[0].files) == 5


def test_limits(tmp_path):
    image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", "".join(f"0 .5 .5 .1 {0.1 + number / 1e5}\n" for number in range(10_000)))
    assert len(whole(tmp_path).boxes) == 10_000
    write(tmp_path / "a.txt", "0 .5 .5 .1 .1\n" * (limits.MAX_BOXES_PER_IMAGE + 1))
    with pytest.raises(DetectError, match="100,001 boxes in one image, over the limit"):
        whole(tmp_path)
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(limits.MAX_LABEL_BYTES * 2)
    with pytest.raises(DetectError, match="128 MB is over the limit of 64 MB"):
        whole(tmp_path)


def test_bccd(real_data):
    data = load_dataset(real_data / "BCCD")
    assert (data.classes, counts(data)) == (("Platelets", "RBC", "WBC"), {"tiny_box": 2, "look_alike": 1})
    assert [len(table) for table in data.splits.values()] == [205, 87, 72]
    assert sum(len(table.boxes) for table in data.splits.values()) == 4888
    for table in data.splits.values():
        assert [score(table, as_detections(table), metric).map for metric in METRICS] == [1, 1, 1]
