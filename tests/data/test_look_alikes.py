import hashlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from detect.data import look_alikes
from detect.data.dataset import load_dataset
from detect.data.fingerprints import ImageSurvey
from detect.data.problems import Findings
from tests.data import scenes
from tests.data.writers import content, problems, voc_xml, whole, write


def groups(root):
    table = whole(root)
    found = look_alikes.look_alike_groups(table, ImageSurvey(Findings(root)).fingerprints(table))
    return {table.path(index).stem: group for index, group in enumerate(found.tolist())}


def copy_changed(source, target, change, mirrored=False):
    objects = content(whole(source.parent))[source.stem]
    picture = change(Image.open(source))
    if mirrored:
        objects = [(name, scenes.SIZE[0] - x2, y1, scenes.SIZE[0] - x1, y2) for name, x1, y1, x2, y2 in objects]
    scale = np.tile(np.divide(picture.size, scenes.SIZE), 2)
    write(target.with_suffix(".xml"), voc_xml([(name, *(box * scale)) for name, *box in objects], picture.size))
    picture.save(target, quality=40)


@pytest.mark.parametrize(("pan", "speed", "grain"), [(0, 3, 10), (3, 2, 10), (12, 12, 6), (5, 0, 20)])
@pytest.mark.parametrize("numbered", [True, False])
def test_each_video_stays_on_one_side_of_a_made_split(tmp_path, pan, speed, grain, numbered):
    clips = {}
    for clip in range(10):
        names = [f"{clip * 6 + frame}" for frame in range(6)]
        names = names if numbered or pan != 3 else [hashlib.sha256(name.encode()).hexdigest()[:8] for name in names]
        scenes.video([tmp_path / f"{name}.jpg" for name in names], clip, pan, speed, grain)
        clips |= dict.fromkeys(names, clip)
    data = load_dataset(tmp_path)
    assert {clips[name] for name in content(data.train)}.isdisjoint(clips[name] for name in content(data.val))
    assert (len(data.val), data.shared_images) == (12, 0)


CHANGES = {
    "smaller": lambda picture: picture.resize((80, 60)),
    "stretched": lambda picture: picture.resize((200, 200)),
    "re-encoded": lambda picture: picture,
    "grey": lambda picture: picture.convert("L"),
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.6),
    "mirrored": ImageOps.mirror,
}


@pytest.mark.parametrize("kind", ["distinct", "fixed camera", "plain"])
def test_changed_copies_are_found_whatever_their_names(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(look_alikes, "_LEAF_SIZE", 32)  # so that the forest is searched, as in a large data set
    if kind == "distinct":
        scenes.distinct_photos(tmp_path, 30)
    else:
        scenes.fixed_camera(tmp_path, 30, plain=kind == "plain")
    for number, (name, change) in enumerate(CHANGES.items()):
        copy_changed(tmp_path / f"photo{number}.jpg", tmp_path / f"{name}.jpg", change, name == "mirrored")
    found = groups(tmp_path)
    assert [found[name] for name in CHANGES] == [found[f"photo{number}"] for number in range(len(CHANGES))]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("objects", "side"), [(1, (14, 36)), (3, (14, 36)), (2, (8, 12)), (10, (14, 24))])
def test_a_fixed_camera_or_a_plain_ground_does_not_merge_photos(tmp_path, plain, objects, side):
    scenes.fixed_camera(tmp_path, 80, objects, plain, side)
    sizes = Counter(groups(tmp_path).values())
    assert len(sizes) >= 64 and max(sizes.values()) <= 4


def test_look_alikes_in_a_given_split_are_counted(tmp_path):
    scenes.distinct_photos(tmp_path / "train", 8)
    scenes.distinct_photos(tmp_path / "val", 4, seed=1)
    scenes.video([tmp_path / "train/frame1.jpg", tmp_path / "val/frame2.jpg"], seed=2)
    copy_changed(tmp_path / "train/photo5.jpg", tmp_path / "val/small.png", CHANGES["smaller"])
    data = load_dataset(tmp_path)
    assert (data.shared_images, problems(data)) == (2, {"look_alike": (2, ["val/frame2.jpg", "val/small.png"])})


def test_a_single_video_is_parted_in_one_run_of_frames_and_the_leak_is_counted(tmp_path):
    scenes.video([tmp_path / f"frame{number}.jpg" for number in range(40)], seed=0, pan=8, speed=8)
    data = load_dataset(tmp_path)
    frames = sorted(int(name.removeprefix("frame")) for name in content(data.val))
    assert frames == list(range(frames[0], frames[0] + 8))
    assert data.shared_images >= 1


def test_bccd_has_two_fields_photographed_twice_and_no_other_look_alikes(real_data):
    table = load_dataset(real_data / "BCCD", ["Annotations"], ["Annotations"]).val
    found = look_alikes.look_alike_groups(table, ImageSurvey(Findings(real_data)).fingerprints(table))
    assert len(table) - len(set(found.tolist())) == 2
