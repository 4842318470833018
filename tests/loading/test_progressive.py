from itertools import islice

import numpy as np

from detect.data.dataset import load_dataset
from detect.loading.augment import Augment
from detect.loading.loader import StepSampler, TrainingBatches, open_loader
from detect.loading.progressive import ProgressiveResizing
from detect.loading.resize import Resize


def test_sizes_grow_in_steps_and_end_at_the_full_size():
    square, oblong = ProgressiveResizing((256, 256), 0.5), ProgressiveResizing((300, 70), 0.25)
    assert [square.size_at(at)[0] for at in (0, 0.2, 0.4, 0.6, 0.75, 1)] == [128, 160, 192, 224, 256, 256]
    assert oblong.size_at(0) == (76, 64)
    assert oblong.size_at(0.8) == ProgressiveResizing((300, 70)).size_at(0) == (300, 70)


def test_boxes_follow_their_pixels_at_a_reduced_size():
    image = np.zeros((600, 1000, 3), np.uint8)
    image[150:300, 125:500] = 255
    augment = Augment(Resize((256, 128)), flip=0, scale=1, color=0)
    small, boxes, _, _ = augment(image, (1000, 600), np.array([[125.0, 150, 500, 300]]), 0, (64, 64))
    ys, xs = np.nonzero(small[..., 0] > 127)
    assert boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]] == [[8, 16, 32, 32]]


def test_workers_make_each_batch_at_its_steps_size(shapes):
    table = load_dataset(shapes).trainable
    sampler = StepSampler(len(table), 11, seed=0, size_at=lambda epoch, step: (64 + 32 * epoch, 64 + 32 * step))
    with open_loader(TrainingBatches(table, Augment(Resize((128, 128)))), sampler, workers=1) as loader:
        assert [batch.size for batch in islice(loader, 4)] == [(64, 64), (64, 96), (96, 64), (96, 96)]
