import numpy as np
import pytest
import torch
import torch.nn.functional as F

import detect
from detect.inference.restore import restore
from tests.inference.checkpoints import lively_checkpoint

TTA = {"eval.tta": True, "data.image_size": [160, 96]}


@pytest.mark.parametrize("coding", ["deltas", "distribution"])
@pytest.mark.parametrize("offset", [0.5, 0])
@torch.no_grad()
def test_each_view_gives_the_boxes_of_its_own_pass_moved_back(tmp_path, coding, offset):
    keys = TTA | {"model.box_coding": coding, "anchors.offset": offset}
    _, _, network = restore(lively_checkpoint(tmp_path / "best.pt", keys))
    images = 255 * torch.rand(2, 3, 96, 160, generator=torch.Generator().manual_seed(0))
    scores, boxes = [], []
    for width, height, is_mirrored in (160, 96, False), (160, 96, True), (128, 64, False), (192, 128, True):
        zoomed = F.interpolate(images, (height, width), mode="bilinear")
        outputs = network(zoomed.flip(3) if is_mirrored else zoomed)
        found = network.box_head.decode(outputs["deltas"], network.anchors((width, height)).boxes)
        if is_mirrored:
            found[..., [0, 2]] = width - found[..., [2, 0]]
        boxes.append(found * torch.tensor([160 / width, 96 / height] * 2))
        scores.append(network.scores(outputs))

    scan = network.scan(images)
    torch.testing.assert_close(scan.scores, torch.cat(scores, 1))
    decoded = network.box_head.decode(scan.deltas, scan.anchors.boxes)
    torch.testing.assert_close(decoded, torch.cat(boxes, 1), atol=0.02, rtol=1e-4)
    assert sum(scan.anchors.level_sizes) == decoded.shape[1]


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({}, 4),
        ({"eval.tta": False}, 1),
        ({"augment.flip": 0}, 3),
        ({"augment.scale": 1.2}, 2),
        ({"model.neck": "ssd"}, 2),
    ],
)
def test_only_views_that_training_showed_and_the_network_takes(tmp_path, keys, count):
    _, _, network = restore(lively_checkpoint(tmp_path / "best.pt", TTA | keys))
    assert len(network.view_sizes((160, 96))) == count
    assert keys.get("augment.flip", 1) or not any(view.is_mirrored for view in network.tta.views)
    assert len(network.scan(torch.zeros(1, 3, 96, 160)).anchors.level_sizes) == 3 * count


def test_a_mirrored_photo_gets_the_mirrored_boxes_from_a_model_that_was_stored_without_it(tmp_path):
    path = lively_checkpoint(tmp_path / "best.pt", {"eval.max_detections": 5}, threshold=0.05)
    photo = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)

    def error(keys):
        plain, mirrored = detect.Detector.load(path, "cpu", keys).predict([photo, photo[:, ::-1].copy()])
        return np.abs(plain.boxes - (mirrored.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [96, 0, 96, 0])).max()

    assert error({"eval.tta": True, "augment.scale": 1}) < 0.01 < error({})
