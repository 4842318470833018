import pytest
import torch
from torchvision.ops import box_iou

from detect.modeling.anchors import AnchorGenerator
from detect.modeling.assigners import BACKGROUND, ATSSAssigner
from detect.structures.anchors import Anchors
from detect.structures.ground_truth import GroundTruth

ANCHORS, SIZES = AnchorGenerator([[(48, 48)], [(96, 96)], [(192, 192)]])((128, 64), [(16, 8), (8, 4), (4, 2)])
CENTRES = (ANCHORS[:, :2] + ANCHORS[:, 2:]) / 2


def match(boxes, images, batch_size, device="cpu", **options):
    truth = GroundTruth(boxes, torch.zeros_like(images), images, boxes[:0], images[:0], batch_size)
    return ATSSAssigner(**options)(Anchors(ANCHORS.to(device), SIZES), truth.to(torch.device(device))).cpu()


def papers_claims(box):
    """Algorithm 1 of Zhang et al. in float64, and the nearest of the best candidates: {anchor: strength}."""
    ious = box_iou(box[None].double(), ANCHORS.double())[0]
    distances = (CENTRES - (box[:2] + box[2:]) / 2).norm(dim=1)
    levels = torch.arange(len(ANCHORS)).split(SIZES)
    candidates = [at for level in levels for at in sorted(level.tolist(), key=lambda at: distances[at])[:9]]
    bar = ious[candidates].mean() + ious[candidates].std()
    inside = ((box[:2] < CENTRES) & (box[2:] > CENTRES)).all(1)
    best = next(at for at in candidates if ious[at] >= 0.999 * ious[candidates].max())
    return {at: ious[at] for at in candidates if ious[at] >= bar and inside[at]} | {best: ious[best] + 2}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("chunk_pairs", [1, 2**22])
def test_matches_are_the_papers(seed, chunk_pairs, device):
    torch.manual_seed(seed)
    corners = torch.rand(12, 2) * torch.tensor([90, 40])
    boxes, images = torch.cat([corners, corners + 2 + 90 * torch.rand(12, 2)], 1), torch.randint(2, (12,)) * 2
    expected = torch.full((3, len(ANCHORS)), BACKGROUND)
    claims = [(score, row, at) for row, box in enumerate(boxes) for at, score in papers_claims(box).items()]
    for _, row, at in sorted(claims):
        expected[images[row], at] = row
    assert (expected >= 0).sum() > 3 * len(boxes)
    assert torch.equal(match(boxes, images, 3, device, chunk_pairs=chunk_pairs), expected)


def test_a_speck_between_the_centres_gets_the_nearest_anchor_alone():
    matches = match(torch.tensor([[61.0, 29, 63, 31]]), torch.tensor([0]), 1)[0]
    assert CENTRES[matches == 0].tolist() == [[60, 28]]


def test_no_objects_and_one_out_of_reach():
    assert (match(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long), 2) == BACKGROUND).all()
    assert (match(torch.tensor([[900.0, 900, 910, 910]]), torch.tensor([0]), 1) == BACKGROUND).all()
