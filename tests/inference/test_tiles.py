import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from detect import Detector
from detect.inference.tiles import OVERLAP, merge_tiles, tile_windows
from detect.structures.detections import Detections
from tests.inference.checkpoints import lively_checkpoint


@pytest.mark.parametrize("size", [(1000, 700), (101, 100), (5000, 30), (175, 176)])
def test_tiles_cover_the_image_and_overlap(size):
    whole, *tiles = tile_windows(size, (100, 100))
    assert whole.tolist() == [0, 0, *size]
    for axis in (0, 1):
        starts, ends = np.unique(np.array(tiles)[:, axis::2], axis=0).T
        assert starts[0] == 0 and ends[-1] == size[axis] and (ends - starts == min(100, size[axis])).all()
        assert (ends[:-1] - starts[1:] >= 100 * OVERLAP).all()


def test_a_small_image_is_one_view():
    assert tile_windows((80, 100), (100, 100)).tolist() == [[0, 0, 80, 100]]


def scatter(random, size, largest):
    """Boxes of many sizes that do not touch."""
    boxes = np.zeros((0, 4))
    for sides in sorted(np.exp(random.uniform(np.log(8), np.log(largest), (80, 1))), reverse=True):
        sides = sides * random.uniform(0.7, 1, 2)
        corner = random.uniform(0, size - sides)
        box = np.concatenate([corner, corner + sides]).round()
        if not ((box[:2] < boxes[:, 2:] + 4) & (box[2:] > boxes[:, :2] - 4)).all(1).any():
            boxes = np.vstack([boxes, box])
    return boxes


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("whole_sees", [0, 150, np.inf])
def test_each_object_comes_out_once(seed, whole_sees):
    """Each tile reports every piece that it sees, a little off, and may be surest of the smallest."""
    random, size = np.random.default_rng(seed), (730, 510)
    truth = scatter(random, size, 260)
    labels, windows, parts = random.integers(0, 2, len(truth)), tile_windows(size, (100, 100)), []
    for view, window in enumerate(windows):
        limits = np.tile(window[2:] - window[:2], 2)
        boxes = (truth - np.tile(window[:2], 2) + random.uniform(-0.4, 0.4, truth.shape)).clip(0, limits)
        seen = (boxes[:, 2:] - boxes[:, :2]).min(1) > (whole_sees if view == 0 else 1)
        columns = boxes[seen].astype("f"), random.uniform(0.5, 1, seen.sum()).astype("f"), labels[seen]
        parts.append(Detections(*columns))
    merged = merge_tiles(windows, parts)
    overlap, nearest = box_iou(torch.tensor(merged.boxes), torch.tensor(truth)).max(1)
    assert sorted(nearest.tolist()) == list(range(len(truth)))
    assert overlap.min() > 0.65 and merged.labels.tolist() == labels[nearest].tolist()
    assert merged.scores.tolist() == sorted(merged.scores.tolist(), reverse=True)


def test_a_small_thing_on_a_large_one_survives():
    windows = tile_windows((175, 100), (100, 100))
    views = [[[10, 10, 160, 90]], [[10, 10, 100, 90], [30, 30, 45, 45]], [[0, 10, 85, 90]]]
    parts = [Detections(np.float32(each), np.full(len(each), 0.9), np.zeros(len(each), int)) for each in views]
    assert merge_tiles(windows, parts).boxes.tolist() == [[10, 10, 160, 90], [30, 30, 45, 45]]


@pytest.mark.parametrize(("left", "right", "wanted"), [([0], [1], [1]), ([0, 1], [0, 1], [0, 1]), ([], [], [])])
def test_one_box_under_two_names_stays_double_only_if_a_view_sees_both(left, right, wanted):
    def view(labels, box, score):
        return Detections(np.tile(box, (len(labels), 1)), np.full(len(labels), score), np.array(labels, int))

    parts = [view([], [0.0] * 4, 0.0), view(left, [80.0, 9, 95, 30], 0.6), view(right, [5.0, 9, 20, 30], 0.9)]
    assert merge_tiles(tile_windows((175, 100), (100, 100)), parts).labels.tolist() == wanted


def test_tiling_finds_what_the_whole_image_is_too_coarse_for(tmp_path, monkeypatch):
    def white_blobs(batch, threshold):
        """Stands in for a network that sees anything of 4 input pixels or more."""
        for image in batch:
            stats = cv2.connectedComponentsWithStats((image.pixels[..., 0] > 127).astype(np.uint8))[2][1:, :4]
            stats = stats[stats[:, 2:].min(1) >= 4]
            boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]]) * np.tile(
                np.divide(image.original, (96, 64)), 2
            )
            yield Detections(np.float32(boxes), np.ones(len(boxes)), np.zeros(len(boxes), int))

    detector = Detector.load(lively_checkpoint(tmp_path / "a.pt"), "cpu")
    image = np.zeros((640, 960, 3), np.uint8)
    assert len(detector(image[:200, :300], 1.0, tile=True)) == 0
    monkeypatch.setattr(detector.model, "find", white_blobs)
    truth = [[x, y, x + 12, y + 10] for x in range(5, 940, 53) for y in range(7, 620, 47)]
    for x1, y1, x2, y2 in truth:
        image[y1:y2, x1:x2] = 255
    assert len(detector(image)) == 0
    assert sorted(detector(image, tile=True).boxes.tolist()) == truth
    assert len(detector(image, tile=144)) == len(truth)


def test_a_tile_is_as_large_as_a_training_image(tmp_path):
    detector = Detector.load(lively_checkpoint(tmp_path / "a.pt", {"data.typical_side": 192}, threshold=0.05), "cpu")
    image = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    boxes = [detector(image, tile=tile).boxes.tolist() for tile in (True, 192, 96)]
    assert boxes[0] == boxes[1] != boxes[2]
