import math

import pytest
import torch
import torch.nn.functional as F

from detect.modeling.edges import BINS, EdgeDistribution
from detect.structures.boxes import paired_iou

ANCHOR = torch.tensor([[76.0, 76.0, 124.0, 124.0]])


def distance_of(place):
    return 48 / 3 * math.sinh(0.27 * (place - 2))


def test_the_loss_is_the_papers_two_cross_entropies():
    places = [3.25, 7.0, 0.5, 11.9]
    left, top, right, bottom = map(distance_of, places)
    box = torch.tensor([[100 - left, 100 - top, 100 + right, 100 + bottom]])
    logits = torch.randn(4, BINS, generator=torch.Generator().manual_seed(0))
    below = torch.tensor(places).long()
    share_above = torch.tensor(places).double() - below
    on_below, on_above = (F.cross_entropy(logits.double(), bins, reduction="none") for bins in (below, below + 1))
    expected = ((1 - share_above) * on_below + share_above * on_above).mean()
    assert EdgeDistribution().loss(logits.view(1, -1), ANCHOR, box).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(
    "box",
    [[80, 70, 130, 111], [102, 90, 105, 110], [-140, 97, 340, 103]],
    ids=["ordinary", "beside the anchor's centre", "ten anchors long"],
)
def test_the_least_loss_decodes_to_the_true_box(box):
    edges, box = EdgeDistribution(), torch.tensor([box], dtype=torch.float32)
    logits = edges.prior_bias()[None].requires_grad_()
    optimizer = torch.optim.LBFGS([logits], max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = edges.loss(logits, ANCHOR, box)
        loss.backward()
        return loss

    optimizer.step(closure)
    torch.testing.assert_close(edges.decode(logits, ANCHOR), box, atol=0.1, rtol=0)


def test_an_untrained_box_is_about_its_anchor():
    edges = EdgeDistribution()
    assert paired_iou(edges.decode(edges.prior_bias(), ANCHOR[0]), ANCHOR[0]) > 0.9


def test_any_output_is_a_finite_box_with_some_area():
    logits = 50 * torch.randn(500, 4 * BINS, generator=torch.Generator().manual_seed(0))
    boxes = EdgeDistribution().decode(logits.bfloat16(), ANCHOR)
    assert boxes.dtype == torch.float32 and boxes.isfinite().all() and (boxes[:, 2:] > boxes[:, :2]).all()
    assert EdgeDistribution().loss(logits[:0], ANCHOR[:0], ANCHOR[:0]) == 0
