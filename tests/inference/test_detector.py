import itertools
import socket

import numpy as np
import pytest
import torch
from PIL import Image

from detect import DetectError, Detector
from detect.build import build_postprocess, build_resize
from detect.data.dataset import load_split
from detect.engine.validation import Validator
from detect.inference.restore import restore
from detect.inference.video import Video, write_video
from tests.inference.checkpoints import CLASSES, lively_checkpoint


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return lively_checkpoint(tmp_path_factory.mktemp("run") / "best.pt")


@pytest.fixture(scope="module")
def detector(checkpoint):
    return Detector.load(checkpoint, "cpu")


@pytest.fixture(scope="module")
def photos(shapes):
    return sorted((shapes / "JPEGImages").glob("val_*"))


def assert_same(found, wanted):
    assert len(wanted.scores) > 0
    np.testing.assert_array_equal(found.labels, wanted.labels)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-4)
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-2)


@pytest.mark.parametrize("overrides", [{}, {"loss.classification": "softmax_ce", "data.resize": "pad"}])
def test_boxes_are_those_that_scoring_sees(tmp_path, shapes, overrides, device):
    path = lively_checkpoint(tmp_path / "best.pt", overrides)
    _, config, network = restore(path)
    truth = load_split(shapes, [], classes=CLASSES)
    scored = Validator(network, build_resize(config), build_postprocess(config, network), truth)().detections
    predictions = list(Detector.load(path, device).predict(map(truth.path, range(len(truth))), batch_size=3))
    assert len(predictions) == len(truth)
    for index, found in enumerate(predictions):
        assert_same(found, scored.select((scored.images == index) & (scored.scores > 0.3)))
        assert found.names == [CLASSES[label] for label in found.labels]


def test_every_kind_of_image_gives_the_same(detector, photos):
    image = Image.open(photos[0])  # not loaded yet, and given twice
    kinds = [str(photos[0]), photos[0], image, image, np.array(Image.open(photos[0]))]
    wanted = detector(photos[0])
    together = list(detector.predict(kinds))
    assert [found.path for found in together] == [photos[0], photos[0], None, None, None]
    for found in [*together, *(found for kind in kinds for found in detector.predict(kind))]:
        assert_same(found, wanted)
    assert len(list(detector.predict(np.stack([kinds[-1]] * 2)))) == 2
    assert len(list(detector.predict(photos[0].parent))) == 33
    assert list(detector.predict([])) == []


def test_boxes_are_in_the_upright_originals_pixels(detector, photos, tmp_path):
    small = Image.open(photos[0]).resize((96, 64))
    large = small.resize((96 * 4, 64 * 3), Image.Resampling.NEAREST)
    exif = Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    found, wanted = detector(tmp_path / "turned.png"), detector(small)
    assert found.size == large.size
    np.testing.assert_allclose(found.boxes, wanted.boxes * [4, 3, 4, 3], atol=1e-3)


def test_an_endless_source_that_reuses_its_buffer(detector, photos):
    frames, taken = [np.array(Image.open(path)) for path in photos[:3]], []

    def camera():
        buffer = frames[0].copy()
        for frame in itertools.cycle(frames):
            buffer[:] = frame
            taken.append(1)
            yield buffer

    for index, found in enumerate(itertools.islice(detector.predict(camera(), batch_size=2), 20)):
        assert len(taken) <= index + 6
        assert_same(found, detector(frames[index % 3]))


def test_thresholds(detector, checkpoint, photos, tmp_path):
    assert detector.score_threshold == 0.3
    assert detector(photos[0], 0.05).scores.min() < 0.3 < detector(photos[0]).scores.min()
    nothing = detector(photos[0], 1.0)
    assert nothing.boxes.shape == (0, 4) and nothing.names == [] and nothing.draw().size == (64, 64)
    assert Detector.load(lively_checkpoint(tmp_path / "a.pt", threshold=None)).score_threshold == 0.5
    assert Detector.load(checkpoint, overrides={"eval.score_threshold": 0.2}).score_threshold == 0.2


@pytest.mark.parametrize(
    "options", [{"score_threshold": 30}, {"score_threshold": np.nan}, {"batch_size": 0}, {"tile": 3}]
)
def test_a_bad_setting_is_refused_at_the_call(detector, options):
    with pytest.raises(DetectError, match="must be"):
        detector.predict([], **options)


def test_a_crowd_is_labelled_once_a_class(detector, photos, monkeypatch):
    monkeypatch.setattr("detect.utils.drawing.draw_boxes", lambda image, boxes, texts, colours: texts)
    few, crowd = detector(photos[0], 0.45), detector(photos[0], 0.0)
    assert len(few) > 3 and all(few.draw())
    assert sorted(text.split()[0] for text in crowd.draw() if text) == sorted(set(crowd.names))


def test_unreadable_images(detector, photos, tmp_path):
    (tmp_path / "text.jpg").write_text("no image")
    paths, errors = [tmp_path / "text.jpg", photos[0], tmp_path / "absent.jpg", photos[1]], []
    with pytest.raises(DetectError, match="text.jpg"):
        list(detector.predict(paths))
    assert [found.path for found in detector.predict(paths, batch_size=1, on_error=errors.append)] == photos[:2]
    assert len(errors) == 2 and "absent.jpg" in str(errors[1])
    with pytest.raises(DetectError, match="not int"):
        list(detector.predict(7))


def test_loading_fetches_nothing_and_leaves_the_random_state(tmp_path, monkeypatch):
    path = lively_checkpoint(tmp_path / "a.pt", {"model.pretrained": True, "model.backbone_weights": "gone.bin"})
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    before = torch.get_rng_state()
    assert Detector.load(path, "cpu").classes == CLASSES
    assert torch.equal(torch.get_rng_state(), before)


def test_nested_overrides_count_as_dotted_ones(checkpoint):
    assert Detector.load(checkpoint, overrides={"eval": {"score_threshold": 0.2}}).score_threshold == 0.2


@pytest.mark.parametrize(
    "overrides",
    [
        {"anchors.variances": [0.1, 0.2]},
        {"anchors": {"offset": 0}},
        {"anchors.sizes": [9, 24, 48]},
        {"model.head": "ssd"},
    ],
)
def test_keys_that_the_weights_depend_on_cannot_change(checkpoint, overrides):
    with pytest.raises(DetectError, match="cannot change after training"):
        Detector.load(checkpoint, overrides=overrides)


def test_listed_strides_give_way_at_another_input_size(tmp_path):
    keys = {"model.neck": "ssd", "anchors.kind": "ssd", "anchors.sizes": [30, 60, 111, 162, 213, 264, 315]}
    keys |= {"data.image_size": 300, "anchors.strides": [8, 16, 32, 64, 100, 300]}
    path = lively_checkpoint(tmp_path / "a.pt", keys)
    for size, centre in ((300, 150), (512, 384)):  # of the last cell: the only one, and then one of 2 x 2
        anchors = Detector.load(path, "cpu", {"data.image_size": size}).model.network.anchors().boxes
        assert (anchors[-1, :2] + anchors[-1, 2:]).tolist() == pytest.approx([2 * centre] * 2)


def test_deep_images_are_read_in_the_checkpoints_range(tmp_path, photos):
    detector = Detector.load(lively_checkpoint(tmp_path / "a.pt", {"data.pixel_range": [7900, 8155]}), "cpu")
    grey = np.array(Image.open(photos[0]).convert("L"))
    grey[0, 0] = 255
    counts = grey.astype(np.uint16) + 7900
    counts[0, 0] = 60000
    Image.fromarray(counts).save(tmp_path / "deep.png")
    for source in (tmp_path / "deep.png", Image.open(tmp_path / "deep.png"), counts):
        assert_same(detector(source), detector(grey))
    assert_same(detector(counts, tile=40), detector(grey, tile=40))
    np.testing.assert_array_equal(detector(tmp_path / "deep.png").draw(), detector(grey).draw(grey))


def test_tensors(detector, photos):
    tensor = torch.from_numpy(np.array(Image.open(photos[0]))).permute(2, 0, 1)
    wanted = detector(photos[0])
    for found in [detector(tensor), *detector.predict(tensor / 255), *detector.predict(torch.stack([tensor] * 2))]:
        assert_same(found, wanted)
    np.testing.assert_array_equal(detector(tensor).draw(tensor), wanted.draw())
    for bad, cause in ((tensor.permute(1, 2, 0), "3, height, width"), (tensor / 64 - 2, "normalise")):
        with pytest.raises(DetectError, match=cause):
            detector(bad)


def test_a_video_file_stands_for_its_frames(detector, photos, tmp_path):
    clip, errors = tmp_path / "clip.mp4", []
    write_video(clip, [np.array(Image.open(path)) for path in photos[:3]], 10)
    found = list(detector.predict([clip, tmp_path / "absent.mp4", photos[0]], on_error=errors.append))
    assert [(each.path, each.frame) for each in found] == [(clip, 0), (clip, 1), (clip, 2), (photos[0], None)]
    assert len(errors) == 1
    for each, frame in zip(found, Video(clip), strict=False):
        assert_same(each, detector(frame))


def test_images_of_many_shapes_in_a_batch_give_what_each_gives_alone(tmp_path):
    keys = {"data.image_size": 128, "data.resize": "fit", "augment.crop": 64}
    detector = Detector.load(lively_checkpoint(tmp_path / "a.pt", keys, threshold=0.05), "cpu")
    random = np.random.default_rng(0)
    images = [random.integers(0, 256, (*shape, 3), np.uint8) for shape in [(90, 200), (200, 90), (45, 100), (3, 400)]]
    for image, found in zip(images, detector.predict(images), strict=True):
        assert len(found) and (found.boxes[:, 2:] <= image.shape[1::-1]).all()
        np.testing.assert_allclose(found.boxes, detector(image).boxes, atol=0.01)


def test_auto_means_what_the_run_settled(checkpoint, detector):
    assert Detector.load(checkpoint, "cpu", {"data": {"image_size": "auto"}}).resize == detector.resize


def test_a_network_of_one_size_refuses_fit(tmp_path):
    path = lively_checkpoint(tmp_path / "a.pt", {"model.neck": "ssd"})
    with pytest.raises(DetectError, match="data.resize=pad or stretch"):
        Detector.load(path, "cpu", {"data.resize": "fit"})
