import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from detect.modeling.postprocess import Postprocess
from detect.structures.anchors import Anchors


def candidates(seed, count=600):
    """Jittered copies of a few objects, as [1, A, 2] scores and as anchors that decode to themselves."""
    random = torch.Generator().manual_seed(seed)
    corners = 200 * torch.rand(12, 2, generator=random)
    boxes = torch.cat([corners, corners + 40], 1).repeat(count // 12, 1) + 16 * torch.rand(count, 4, generator=random)
    return torch.rand(1, count, 2, generator=random) ** 3, Anchors(boxes, [count])


def find(scores, anchors, **settings):
    postprocess = Postprocess(lambda deltas, anchors: anchors, top_k=2000, **settings)
    return postprocess(scores, torch.zeros(1, scores.shape[1], 4), anchors, [(300, 300)])[0]


@pytest.mark.parametrize("settings", [{}, {"nms_iou": 1.0, "max_detections": 300}, {"score_threshold": 0.9}])
def test_voting_moves_each_box_to_the_weighted_mean_and_changes_nothing_else(settings):
    scores, anchors = candidates(0)
    plain, voted = find(scores, anchors, **settings), find(scores, anchors, voting=True, **settings)
    assert torch.equal(plain.scores, voted.scores) and torch.equal(plain.labels, voted.labels) and len(plain.scores)
    for box, score, label, moved in zip(*plain, voted.boxes, strict=True):
        ious = box_iou(box[None].double(), anchors.boxes.double())[0].numpy()
        shares = (scores[0, :, label].double() / score).numpy()
        weights = np.maximum(ious - 0.4, 0) * np.maximum(np.minimum(shares, 1) - 0.5, 0)
        np.testing.assert_allclose(moved, np.average(anchors.boxes, 0, weights), atol=1e-3)


def test_the_threshold_never_moves_a_box():
    scores, anchors = candidates(1)
    many, few = (find(scores, anchors, voting=True, score_threshold=least) for least in (0.01, 0.8))
    assert 0 < len(few.scores) < len(many.scores)
    torch.testing.assert_close(few.boxes, many.boxes[: len(few.scores)])


def test_nothing_found_and_the_image_s_edge():
    scores, anchors = candidates(2)
    assert find(0 * scores, anchors, voting=True).boxes.shape == (0, 4)
    shifted = Anchors(anchors.boxes + 90, anchors.level_sizes)
    assert find(scores, shifted, voting=True).boxes.max() == 300
