import re
import unicodedata

import pytest

from detect.data.dataset import load_dataset, load_split
from detect.errors import DetectError
from tests.data.writers import TRAIN, VAL, content, image, problems, voc, voc_xml, whole, write

OBJECTS = [("café", 10, 20, 50, 60), ("dog", 0, 0, 33, 17)]
CLEAN = voc_xml(OBJECTS)
PART = "<part><name>head</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></part>"
SAME = {
    "decimals": re.sub(r"(\d+)<", r"\1.0<", CLEAN),
    "tag order": re.sub(r"(<xmin>.*</ymin>)(<xmax>.*</ymax>)", r"\2\1", CLEAN),
    "padding": re.sub(r">([^<\n]+)<", r">\n  \1 \n<", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": ('<?xml version="1.0" encoding="UTF-16"?>' + CLEAN).encode("utf-16"),
    "latin-1": ('<?xml version="1.0" encoding="ISO-8859-1"?>' + CLEAN).encode("latin-1"),
    "blank first line": '\n<?xml version="1.0"?>' + CLEAN,
    "namespace": CLEAN.replace("<annotation>", '<annotation xmlns="urn:x">'),
    "optional tags": re.sub(r"<(difficult|pose|truncated|size)>.*?</\1>", "", CLEAN),
    "difficult False": CLEAN.replace("<difficult>0", "<difficult>False"),
    "difficult empty": CLEAN.replace("<difficult>0", "<difficult>"),
    "part before": CLEAN.replace("<object>", "<object>" + PART),
    "part after": CLEAN.replace("</object>", PART + "</object>"),
    "size 0": voc_xml(OBJECTS, (0, 0)),
    "filename without suffix": CLEAN.replace("stale.jpg", "a"),
}


def one(root, xml):
    image(root / "a.jpg")
    write(root / "a.xml", xml)
    return whole(root)


@pytest.mark.parametrize("xml", SAME.values(), ids=SAME)
def test_same_as_the_clean_file(tmp_path, xml):
    assert xml != CLEAN
    table = one(tmp_path, xml)
    assert content(table) == {"a": OBJECTS}
    assert table.sizes.tolist() == [[100, 80]]
    assert not table.difficult.any()


@pytest.mark.parametrize("flag", ["1", "true", " True "])
def test_difficult(tmp_path, flag):
    assert one(tmp_path, CLEAN.replace("<difficult>0", f"<difficult>{flag}", 1)).difficult.tolist() == [True, False]


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (CLEAN[:-20], "malformed XML"),
        (CLEAN.replace(">11<", ">11,5<"), "<xmin> is '11,5'"),
        (CLEAN.replace(">11<", ">nan<"), "not a number"),
        (CLEAN.replace("<name>dog</name>", ""), "object 2 has no <name>"),
        ('<!DOCTYPE a [<!ENTITY x "dog">]>' + CLEAN.replace("dog", "&x;"), "entities"),
        (('<!DOCTYPE a [<!ENTITY x SYSTEM "a.jpg">]>' + CLEAN.replace("dog", "&x;")).encode("utf-16"), "entities"),
    ],
    ids=["cut", "comma", "nan", "no name", "entity", "entity in utf-16"],
)
def test_faults_name_the_file_and_the_cause(tmp_path, xml, cause):
    with pytest.raises(DetectError, match=f"a.xml: .*{cause}"):
        one(tmp_path, xml)


@pytest.mark.parametrize(
    ("picture", "label"),
    [
        ("a.jpg.rf.3f.jpg", "a.jpg.rf.3f.xml"),
        ("a.JPG", "a.XML"),
        ("a.jpeg", "a.xml"),
        ("a.png", "a.png.xml"),
        ("a.webp", "a.xml"),
        ("мои фото/猫 [1].jpg", "мои фото/猫 [1].xml"),
        (unicodedata.normalize("NFD", "é.jpg"), "é.xml"),
    ],
)
def test_paired_by_stem(tmp_path, picture, label):
    path = image(tmp_path / picture)
    write(tmp_path / label, CLEAN)
    table = whole(tmp_path)
    assert (table.path(0), len(table.boxes)) == (path, 2)


def test_two_images_for_one_stem(tmp_path):
    image(tmp_path / "a.png")
    with pytest.raises(DetectError, match="a.jpg and a.png"):
        one(tmp_path, CLEAN)


def test_one_stem_in_two_folders_is_two_images(tmp_path):
    voc(tmp_path / "monday", {"1": OBJECTS[:1], "2": []})
    voc(tmp_path / "tuesday", {"1": OBJECTS[1:]})
    image(tmp_path / "tuesday/2.jpg")
    table = whole(tmp_path)
    assert table.names.tolist() == ["monday/1", "tuesday/1", "2"]
    assert [table.classes[label] for label in table.labels] == ["café", "dog"]


def test_unlabelled_background_orphaned_and_wrongly_sized(tmp_path):
    voc(tmp_path / "train", TRAIN)
    voc(tmp_path / "val", VAL | {"empty": []})
    image(tmp_path / "train/new.jpg")
    write(tmp_path / "train/gone.xml", CLEAN)
    write(tmp_path / "train/a.xml", voc_xml(TRAIN["a"], (200, 160)))
    data = load_dataset(tmp_path)
    assert (content(data.train.for_training()), content(data.val)) == (TRAIN, VAL | {"empty": []})
    assert data.train.sizes[0].tolist() == [100, 80]
    assert problems(data) == {
        "unlabelled_image": (1, ["train/new.jpg"]),
        "label_without_image": (1, ["train/gone.xml"]),
        "size_mismatch": (1, ["train/a.xml"]),
    }


@pytest.mark.parametrize(
    "text",
    [
        "a\nb\nc",
        "\r\nc\r\n\r\nb \r\na\r\n",
        "a.jpg\nb.JPG\nc.xml",
        "a\nb\na\nc\na.jpg",
        "\ufeffa\nb\nc",
        "a  1\nb -1\nc  0",
        "JPEGImages\\a.jpg\n/old/JPEGImages/b.jpg\nc",
        "a\nb\nc".encode("utf-16"),
    ],
)
def test_split_files(tmp_path, text):
    voc(tmp_path / "JPEGImages", TRAIN | VAL, tmp_path / "Annotations")
    write(tmp_path / "ImageSets/Main/some.txt", text)
    table = load_split(tmp_path, ["ImageSets/Main/some.txt"])
    assert (content(table), len(table)) == (TRAIN, 3)


def test_scoring_needs_no_images(tmp_path):
    write(tmp_path / "Annotations/a.xml", CLEAN)
    write(tmp_path / "ImageSets/Main/test.txt", "a")
    for source in ([], ["ImageSets/Main/test.txt"], ["Annotations"]):
        assert content(load_split(tmp_path, source, open_images=False)) == {"a": OBJECTS}
    with pytest.raises(DetectError, match="none of the 1 images"):
        load_split(tmp_path, ["ImageSets/Main/test.txt"])
