import pytest
import torch
from torchvision.models.detection._utils import Matcher as TheirMatcher
from torchvision.ops import box_iou

from detect.modeling.assigners import BACKGROUND, IGNORED, IoUAssigner, ignore_regions
from detect.structures.anchors import Anchors
from detect.structures.ground_truth import GroundTruth


def assign(anchors, boxes, images, batch_size, *options):
    truth = GroundTruth(boxes, torch.zeros_like(images), images, boxes[:0], images[:0], batch_size)
    return IoUAssigner(*options)(Anchors(anchors, [len(anchors)]), truth)


def random_boxes(count):
    corner = torch.rand(count, 2) * 100
    return torch.cat([corner, corner + torch.rand(count, 2) * 60 + 2], 1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("low", [0.4, 0.5])
@pytest.mark.parametrize("chunk_pairs", [1, 7000, 2**22])
def test_matches_are_torchvisions_and_each_object_keeps_its_best(seed, low, chunk_pairs, device):
    torch.manual_seed(seed)
    anchors, boxes = random_boxes(2000), random_boxes(25)
    images = torch.tensor([0, 2, 3])[torch.randint(3, (25,))]
    matches = assign(anchors.to(device), boxes.to(device), images.to(device), 4, low, 0.5, chunk_pairs).cpu()
    assert (matches[1] == BACKGROUND).all()
    for image in (0, 2, 3):
        rows = (images == image).nonzero()[:, 0]
        iou = box_iou(boxes[rows], anchors)
        expected = TheirMatcher(0.5, low)(iou)
        expected = torch.where(expected >= 0, rows[expected.clamp(min=0)], expected)
        for row in iou.amax(1).argsort():  # the stronger claim is written last
            expected[iou[row].argmax()] = rows[row]
        assert torch.equal(matches[image], expected)


def test_thresholds_are_inclusive_from_below():
    anchors = torch.tensor([[0.0, 0, 100, height] for height in (100, 50, 49, 40, 39)])
    assert assign(anchors, anchors[:1], torch.tensor([0]), 1).tolist() == [[0, 0, IGNORED, IGNORED, BACKGROUND]]


def test_a_small_object_keeps_its_anchor_from_a_large_one():
    anchors = torch.tensor([[0.0, 0, 10, 10], [2, 0, 12, 10]])
    boxes = torch.tensor([[2.0, 0, 12, 10], [0, 0, 1, 1]])
    assert assign(anchors, boxes, torch.tensor([0, 0]), 1).tolist() == [[1, 0]]


def test_an_object_never_takes_an_anchor_that_it_does_not_overlap():
    boxes = torch.tensor([[500.0, 500, 510, 510], [5, 5, 5, 5]])
    assert (assign(random_boxes(50), boxes, torch.tensor([0, 0]), 1) == BACKGROUND).all()


def test_no_objects():
    matches = assign(random_boxes(9), torch.zeros(0, 4), torch.zeros(0, dtype=torch.long), 2)
    assert matches.tolist() == [[BACKGROUND] * 9] * 2


def test_a_crowd_hides_background_but_not_objects():
    anchors = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [90, 0, 100, 10]])
    matches = torch.tensor([[BACKGROUND] * 3, [0, BACKGROUND, BACKGROUND]])
    truth = GroundTruth(None, None, None, torch.tensor([[0.0, 0, 50, 50]]), torch.tensor([1]), 2)
    result = ignore_regions(matches, Anchors(anchors, [3]), truth)
    assert result.tolist() == [[BACKGROUND] * 3, [0, IGNORED, BACKGROUND]]
