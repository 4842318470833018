from dataclasses import replace

import numpy as np
import pytest

from detect.loading.augment import Augment
from detect.loading.loader import BatchRequest, TrainingBatches
from detect.loading.resize import Resize
from detect.structures.table import AnnotationTable

SIZE = (1200, 500)
BOXES = np.array([[40, 30, 100, 80], [700, 420, 790, 500]], np.float32)


def photo():
    image = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
    for channel, (left, top, right, bottom) in enumerate(BOXES.astype(int)):
        image[top:bottom, left:right, channel] = 255
    return image


@pytest.mark.parametrize("size", [None, (64, 96)])
@pytest.mark.parametrize("crop", [(128, 192), (320, 320)])  # the second is higher than the scaled photo
def test_boxes_follow_their_pixels_into_a_crop(crop, size):
    augment = Augment(Resize((640, 640), "fit"), crop=crop, color=0)
    pixels, original = augment.read(photo(), SIZE)
    seen = []
    for seed in range(60):
        image, boxes, rows, _ = augment(pixels, original, BOXES, seed, size)
        assert image.shape[1::-1] == (size or crop)
        for box, row in zip(boxes, rows, strict=True):
            ys, xs = np.nonzero(image[..., row] > 127)
            np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.5)
        seen += rows.tolist()
    assert min(seen.count(0), seen.count(1)) >= 12  # Chance alone would hardly find objects at the photo's edges.


def test_a_crop_shows_objects_as_large_as_prediction_does():
    resize = Resize((640, 640), "fit")
    assert resize(photo(), SIZE).shape == (256, 640, 3)
    augment = Augment(resize, crop=(128, 128), scale=1)
    crops = [augment(photo(), SIZE, BOXES[:1], seed)[1] for seed in range(20)]
    sides = np.concatenate([boxes[:, 2:] - boxes[:, :2] for boxes in crops])
    np.testing.assert_allclose(np.median(sides, axis=0), [60 * 640 / 1200, 50 * 256 / 500], rtol=0.01)


def test_a_crop_from_inside_a_crowd_is_still_ignored():
    crowd = AnnotationTable.from_boxes(["a"], [SIZE], [[[0, 0, *SIZE]]], [[0]])
    crowd = replace(crowd, crowd=np.array([True]), fetch_image=lambda path: photo())
    batches = TrainingBatches(crowd, Augment(Resize((640, 640), "fit"), crop=(64, 64)))
    truth = batches[BatchRequest([(0, seed) for seed in range(5)])].truth
    np.testing.assert_allclose(truth.regions, [[0, 0, 64, 64]] * 5, atol=0.01)
