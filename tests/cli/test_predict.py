import csv
import json
import os
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from detect import Detector
from detect.api.check import check
from detect.cli import main
from detect.inference.label_order import doubt, label_order
from detect.inference.prediction import Prediction
from detect.inference.video import Video, write_video
from detect.structures.table import large_enough
from detect.utils.folders import MANIFEST
from tests.data.writers import TRAIN, VAL, whole, write, yolo
from tests.inference.checkpoints import lively_checkpoint

CLASSES = ["кошка", "[b]<i>", "no"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return lively_checkpoint(tmp_path_factory.mktemp("run") / "best.pt", classes=CLASSES)


@pytest.fixture
def predict(checkpoint, shapes, tmp_path, monkeypatch):
    """Runs the command in a folder that holds a/x.jpg, a/deep/x.jpg and b/x.jpg, which all differ."""
    monkeypatch.chdir(tmp_path)
    for index, folder in enumerate(("a", "a/deep", "b")):
        Path(folder).mkdir()
        shutil.copy(shapes / f"JPEGImages/val_000{index}.jpg", f"{folder}/x.jpg")
    return lambda *words: main(["predict", "--checkpoint", str(checkpoint), *words, "device=cpu"])


def records(path="runs/predict/predictions.json"):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def files(folder="."):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_drawn_copies_and_json(predict, checkpoint):
    assert predict("a", "b/x.jpg", "a/x.jpg") == 0
    assert set(files("runs/predict")) == {"x.jpg", "deep/x.jpg", "x-2.jpg", "predictions.json"}
    assert [Path(record["file"]).as_posix() for record in records()] == ["a/x.jpg", "a/deep/x.jpg", "b/x.jpg"]
    detector = Detector.load(checkpoint, "cpu")
    for record in records():
        found = detector(record["file"])
        assert [each["name"] for each in record["detections"]] == found.names != []
        np.testing.assert_allclose([each["box"] for each in record["detections"]], found.boxes, atol=2e-3)
        drawn = np.asarray(Image.open(record["drawn"]), float)
        assert np.abs(drawn - found.draw()).mean() < np.abs(drawn - Image.open(record["file"])).mean()


def test_nothing_is_overwritten(predict, checkpoint, capsys):
    Path("a/predictions.json").write_text("mine")
    before = files()
    assert predict("a", "--out", "a") == 0
    for target in ("a/x.jpg", "b/../a/x.jpg", str(checkpoint), "b"):
        assert predict("a", "--json", target) == 2
        assert "one of the inputs" in capsys.readouterr().err
    assert before.items() <= files().items()
    assert files().keys() - before.keys() == {"a/x-2.jpg", "a/deep/x-2.jpg", "a/predictions-2.json"}


def test_results_inside_the_input_are_not_searched(predict):
    assert predict("b", "--out", "b/drawn") == predict("b", "--out", "b/drawn") == 0
    assert len(records("b/drawn/predictions-2.json")) == 1


def test_json_alone_draws_nothing(predict):
    before = files()
    assert predict("a", "--json", "found.json", "--score-threshold", "1") == 0
    assert files().keys() - before.keys() == {"found.json"}
    assert [record["detections"] for record in records("found.json")] == [[], []]


def test_unreadable_files_are_named_and_the_rest_go_on(predict, capsys):
    Path("a/[red]bad.jpg").write_text("no image")
    Path("a/cut.jpg").write_bytes(Path("a/x.jpg").read_bytes()[:900])
    Path("a/bad.mp4").write_text("no video")
    Path("a/._x.jpg").write_text("junk")
    assert predict("a", "absent.png", "absent.mov") == 1
    said = capsys.readouterr().out
    assert all(name in said for name in ("[red]bad.jpg", "cut.jpg", "bad.mp4", "absent.png", "absent.mov", "5 files"))
    assert len(records()) == 2
    assert predict("a/bad.mp4") == 2


@pytest.mark.parametrize("words", [[], ["absent.jpg"], ["a", "--score-threshold", "50"], ["a", "--tile", "0"]])
def test_a_slip_leaves_nothing_behind(predict, words, capsys):
    assert predict(*words) == 2
    assert capsys.readouterr().err.startswith("error: ") and not Path("runs").exists()


def test_tile_takes_a_size_or_none(predict, checkpoint):
    Image.open("a/x.jpg").resize((200, 130)).save("large.bmp")
    detector = Detector.load(checkpoint, "cpu")
    for words, tile in ((["--tile", "large.bmp"], True), (["large.bmp", "--tile", "150"], 150)):
        assert predict(*words, "--json", "found.json", "--out", "out") == 0
        assert len(records("found.json")[0]["detections"]) == len(detector("large.bmp", tile=tile))
    assert len(detector("large.bmp", tile=True)) != len(detector("large.bmp")) and Path("out/large.png").exists()


def test_video(predict, checkpoint):
    frames = [np.array(Image.open(f"{folder}/x.jpg")) for folder in ("a", "a/deep", "b")] * 11
    write_video(Path("клип %d.mp4"), frames, 12.5)
    assert predict("клип %d.mp4", "b") == 0
    assert (
        b"avc1" in Path("runs/predict/клип %d.mp4").read_bytes()[:2000]
    )  # H.264, with its index first, as browsers want
    drawn, shown = Video(Path("runs/predict/клип %d.mp4")), list(Video(Path("клип %d.mp4")))
    assert drawn.rate == 12.5 and [record.get("frame") for record in records()] == [*range(33), None]
    assert np.abs(shown[0].astype(int) - frames[0]).mean() < 8  # red and blue are not swapped
    predictions = list(Detector.load(checkpoint, "cpu").predict(shown))
    pictures = np.array([found.draw(frame) for found, frame in zip(predictions, shown, strict=True)], float)
    for index, (frame, found, record) in enumerate(zip(drawn, predictions, records()[:-1], strict=True)):
        assert record["detections"] == found.to_json()["detections"]
        assert np.abs(pictures - frame).mean((1, 2, 3)).argmin() % 3 == index % 3


def test_a_video_that_is_cut_short_is_named(predict, capsys):
    writer = cv2.VideoWriter("cut.avi", cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for frame in np.random.default_rng(0).integers(0, 256, (20, 64, 64, 3), np.uint8):
        writer.write(frame)
    writer.release()
    Path("cut.avi").write_bytes(Path("cut.avi").read_bytes()[: Path("cut.avi").stat().st_size // 2])
    assert predict("cut.avi", "--json", "found.json") == 1
    assert f"only {len(records('found.json'))} of its 20 frames" in capsys.readouterr().out


def test_drawn_copies_become_neither_data_nor_inputs(predict):
    yolo(Path("set/images"), TRAIN | VAL, Path("set/labels"))
    write(Path("set/classes.txt"), "dog\ncat")
    os.chdir("set")
    for words in ([], [], ["--out", "images"], ["--json", "last.json"]):
        assert predict(".", *words) == 0
    assert len(records("last.json")) == 5
    data = check(None, {"data.root": "."}, contact_sheet=False).dataset
    assert (len(data.train) + len(data.val), data.problems) == (5, [])
    shutil.copy("../b/x.jpg", "images/a-2.jpg")  # a photo of the user's, under a name that a copy had
    assert predict(".", "--json", "last.json") == 0 and len(records("last.json")) == 6


def stop_at(monkeypatch, call, number=signal.SIGINT):
    to_json, calls = Prediction.to_json, iter(range(1, 10**6))
    monkeypatch.setattr(
        Prediction, "to_json", lambda found: (next(calls) == call and signal.raise_signal(number), to_json(found))[1]
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_keeps_what_was_done_and_an_earlier_whole_result(predict, monkeypatch, capsys, number):
    assert predict("a", "b", "--json", "found.json") == 0
    stop_at(monkeypatch, 2, number)
    assert predict("a", "b", "--json", "found.json") == 128 + number
    assert "found-2.json, marked incomplete" in capsys.readouterr().err
    whole = records("found.json")
    assert len(whole) == 3 and records("found-2.json") == [whole[0], whole[1] | {"incomplete": True}]


def test_a_stop_keeps_the_drawn_part_of_a_video(predict, monkeypatch):
    write_video(Path("clip.mp4"), [np.array(Image.open("a/x.jpg"))] * 100, 10)
    stop_at(monkeypatch, 5)
    assert predict("clip.mp4") == 130
    assert 5 <= len(records()) == len(list(Video(Path("runs/predict/clip.mp4")))) < 100
    assert records()[-1]["incomplete"]


@pytest.mark.skipif(os.name == "nt", reason="uses a POSIX limit")
def test_a_full_disk_keeps_what_was_done(predict, shapes, capsys):
    import resource

    assert predict(str(shapes), "--json", "whole.json") == 0
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("whole.json").stat().st_size // 2, before[1]))
    try:
        status = predict(str(shapes), "--json", "found.json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    *kept, last = records("found.json")
    assert status == 2 and "marked incomplete" in capsys.readouterr().err
    assert last.pop("incomplete") and len(kept) > 10 and [*kept, last] == records("whole.json")[: len(kept) + 1]


@pytest.mark.parametrize("bad", [0, 20, 93])
def test_a_damaged_frame_is_named_and_the_rest_keep_their_numbers(predict, capsys, bad):
    writer = cv2.VideoWriter("clip.avi", cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for _ in range(100):
        writer.write(np.array(Image.open("a/x.jpg")))
    writer.release()
    parts = Path("clip.avi").read_bytes().split(b"\xff\xd8")
    end = parts[bad + 1].rindex(b"\xff\xd9") + 2
    parts[bad + 1] = bytes(end) + parts[bad + 1][end:]
    Path("clip.avi").write_bytes(b"\xff\xd8".join(parts))
    assert predict("clip.avi", "--json", "found.json") == 1
    assert [record["frame"] for record in records("found.json")] == [n for n in range(100) if n != bad]
    assert f"1 frame could not be read: {bad}." in capsys.readouterr().out


def test_videos_of_any_suffix_are_read_and_what_is_passed_over_is_counted(predict, capsys):
    write_video(Path("b/clip.mp4"), [np.array(Image.open("a/x.jpg"))] * 2, 10)
    for suffix in (".ts", ".3gp"):
        shutil.copy("b/clip.mp4", f"b/clip{suffix}")
    for name in ("IMG_1.HEIC", "IMG_2.HEIC", "notes.txt"):
        write(Path("b", name), "x")
    Image.new("L", (64, 64)).save("b/pages.tif", save_all=True, append_images=[Image.new("L", (64, 64), 9)])
    assert predict("b", "--json", "found.json") == 0
    said = capsys.readouterr().out
    assert all(words in said for words in ("6 video frames", "2 pictures", "IMG_1.HEIC", "1 .txt", "first page"))


def test_control_codes_in_names_are_spelled_out(predict, capsys):
    assert predict("b", "--out", "\x1b[2Jout") == 0
    assert predict("b", "--checkpoint", "\x1b[2J.pt") == 2
    said = "".join(capsys.readouterr())
    assert "\x1b" not in said and said.count(r"\x1b[2J") == 3


def test_counts_crops_and_classes(predict):
    assert predict("a", "--counts", "counts.csv", "--crops", "--classes", "[B]<i>", "кошка") == 0
    with Path("counts.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["file", "frame", *CLASSES[:2]] and len(rows) == 2
    for row, record in zip(rows, records(), strict=True):
        names = [each["name"] for each in record["detections"]]
        assert row == [record["file"], "", *(str(names.count(name)) for name in CLASSES[:2])]
        assert names and "no" not in names
        for each in record["detections"]:
            left, top, right, bottom = each["box"]
            crop = Image.open(each["crop"])
            assert Path(each["crop"]).parent.name == {"кошка": "кошка", "[b]<i>": "[b]%3Ci%3E"}[each["name"]]
            assert crop.size == pytest.approx((right - left + 1, bottom - top + 1), abs=1.01)


def test_a_table_keeps_names_as_text_and_is_not_replaced_once_edited(predict):
    shutil.copy("b/x.jpg", "=1+1.jpg")
    assert predict("=1+1.jpg", "--counts", "counts.csv") == predict("=1+1.jpg", "--counts", "counts.csv") == 0
    assert "\n'=1+1.jpg," in Path("counts.csv").read_text("utf-8") and not Path("runs").exists()
    Path("counts.csv").write_text(Path("counts.csv").read_text("utf-8") + "my note", "utf-8")
    assert predict("b", "--counts", "counts.csv") == 2


@pytest.mark.parametrize(
    "words",
    [
        "a --json counts.csv",
        "a --counts counts.xlsx",
        "a --classes cow",
        "a --labels yolo --out b",
        "a --labels yolo --out a/labelled",
        "a --labels yolo --crops",
        "a --labels coco --out new --json new/found.json",
    ],
)
def test_outputs_that_would_mislead_are_refused(predict, words):
    before = sorted(Path().rglob("*"))
    assert predict(*words.split()) == 2 and sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("format", ["yolo", "voc", "coco"])
def test_labels_are_a_data_set_of_the_predictions(predict, checkpoint, format):
    assert predict("a", "b", "--labels", format, "--out", "new") == 0
    table = whole(Path("new"))
    order = Path("new/label_first.txt").read_text().splitlines()
    assert sorted(Path("new", line).absolute() for line in order) == sorted(map(table.path, range(3)))
    detector = Detector.load(checkpoint, "cpu")
    for index in range(3):
        found = detector(table.path(index))
        found = found.select(large_enough(found.boxes))
        assert [table.classes[label] for label in table.labels[table.rows(index)]] == found.names != []
        np.testing.assert_allclose(table.boxes[table.rows(index)], found.boxes, atol=0.01)


def test_unsure_and_unlike_photos_are_labelled_first():
    sure, unsure = doubt(np.array([0.95, 0.9]), 0.4), doubt(np.array([0.41, 0.38]), 0.4)
    features = np.array([[0, 0], [200, 0], [200, 1], [0, 200]])
    assert label_order(np.array([sure, unsure, unsure, 0.9 * unsure]), features) == [1, 3, 0, 2]
