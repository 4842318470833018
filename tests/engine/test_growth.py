import numpy as np
import torch

from detect.engine.growth import shrink, size_at
from detect.objects import REGION, Objects


def test_sizes_grow_in_steps_and_end_at_the_full_size():
    assert [size_at((256, 256), 0.5, at)[0] for at in (0, 0.2, 0.4, 0.6, 0.75, 1)] == [128, 160, 192, 224, 256, 256]
    assert size_at((300, 70), 0.25, 0) == (76, 64)
    assert size_at((300, 70), 0.25, 0.8) == size_at((300, 70), 1, 0) == (300, 70)


def test_boxes_and_regions_follow_their_pixels(device):
    images = torch.zeros(1, 3, 128, 256, dtype=torch.uint8)
    images[..., 32:64, 40:120] = 255
    objects = Objects.gather([np.array([[40, 32, 120, 64]] * 2)], [np.array([0, REGION])])
    small, moved = shrink(images.to(device), objects.to(device), (64, 64))
    ys, xs = (small[0, 0] > 127).nonzero().T.tolist()
    assert moved.boxes.tolist() == moved.regions.tolist() == [[min(xs), min(ys), max(xs) + 1, max(ys) + 1]]
