import pytest

import detect
from tests.data.scenes import distinct_photos
from tests.data.writers import SPLITS, content, dataset


def read(root, **keys):
    overrides = {"data.root": root} | {f"data.{key}": value for key, value in keys.items()}
    return detect.check(None, overrides, contact_sheet=False).dataset


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
def test_classes_are_renamed_merged_and_selected(tmp_path, format):
    dataset(tmp_path, format, SPLITS)
    merged = read(tmp_path, rename={"DOG": "pet", "cat": "pet"})
    assert merged.classes == ("pet",) and len(merged.train.boxes) == 3
    chosen = read(tmp_path, rename={"dog": "hound"}, classes="hound")
    assert chosen.classes == chosen.test.classes == ("hound",)
    assert content(chosen.train) == {"a": [("hound", 10, 20, 50, 60)], "b": [], "c": []}


@pytest.mark.parametrize("keys", [{"rename": {"dgo": "x"}}, {"classes": ["dgo"]}, {"classes": ["cat", "dgo"]}])
def test_a_mistyped_class_is_refused(tmp_path, keys):
    with pytest.raises(detect.DetectError, match="'dgo', which is not a class"):
        read(dataset(tmp_path, "voc", SPLITS), **keys)


def test_the_validation_share(tmp_path):
    distinct_photos(tmp_path, 20)
    assert (len(read(tmp_path).val), len(read(tmp_path, val_share=0.4).val)) == (4, 8)
