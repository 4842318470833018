import pytest
import timm
import torch
from torch import nn

from detect.inference.fold import fold_batch_norm
from tests.inference.checkpoints import stir_norms


def fold_and_compare(model, images):
    stir_norms(model.eval())
    wanted = model(images)
    count = fold_batch_norm(model, lambda: model(images))
    torch.testing.assert_close(model(images), wanted, atol=1e-5, rtol=1e-4)
    return count


def norms(model):
    return sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "tf_mobilenetv3_small_minimal_100"])
def test_every_norm_of_a_plain_backbone_is_folded(name):
    torch.manual_seed(0)
    model = timm.create_model(name, features_only=True)
    before = norms(model)
    assert fold_and_compare(model, torch.randn(2, 3, 64, 64)) == before > 0
    assert norms(model) == 0


class Tangle(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.conv, self.other, self.norm = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.wiring = wiring

    def forward(self, x):
        return self.wiring(self, x)


@pytest.mark.parametrize(
    "wiring",
    [
        lambda m, x: m.norm(y := m.conv(x)) + y,
        lambda m, x: torch.cat([m.norm(y := m.conv(x)), y]),
        lambda m, x: m.norm(m.conv(x).relu_()),
        lambda m, x: m.norm(m.conv(x)) + m.norm(m.other(x)),
        lambda m, x: m.norm(m.conv(x)) + m.conv(x),
        lambda m, x: m.conv(m.norm(x)),
    ],
    ids=["shortcut", "concatenated", "activation between", "shared norm", "shared convolution", "norm first"],
)
def test_what_cannot_be_folded_is_left(wiring):
    torch.manual_seed(0)
    assert fold_and_compare(Tangle(wiring), torch.randn(2, 3, 4, 4)) == 0
