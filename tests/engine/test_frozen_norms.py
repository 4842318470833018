import copy

import pytest
import torch

from detect.build import build_network
from detect.config import load_config
from detect.device import precision
from detect.engine.frozen_norms import skip_frozen_norms
from detect.optim.freezing import freeze, split_batch_norms
from tests.inference.checkpoints import stir_norms


@pytest.mark.parametrize("all_frozen", [True, False])
@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
def test_skipping_changes_no_output_gradient_or_stored_weight(tiny, backbone, all_frozen, device, monkeypatch):
    torch.manual_seed(0)
    plain = build_network(load_config("retinanet.yaml", {**tiny, "model.backbone": backbone}), ["a"]).to(device)
    stir_norms(plain)
    freeze(plain, to_stride=8, norm=all_frozen, depthwise=False)
    skipping = copy.deepcopy(plain)
    live, frozen = split_batch_norms(skipping, all_frozen)
    skip_frozen_norms(skipping, frozen)
    torch.testing.assert_close(skipping.state_dict(), plain.state_dict(), rtol=0, atol=0)

    images, results, calls = torch.randint(256, (2, 3, 64, 64), device=device), [], []
    batch_norm = torch.batch_norm
    monkeypatch.setattr(torch, "batch_norm", lambda *args: calls.append(1) or batch_norm(*args))
    for network in (plain, skipping):
        calls.clear()
        with precision(device):
            outputs = torch.cat([each.flatten() for each in network.eval()(images).values()])
            learning = [weight for weight in network.parameters() if weight.requires_grad]
            gradients = torch.autograd.grad(outputs.square().sum(), learning)
        results.append((outputs, torch.cat([each.flatten() for each in gradients])))
    assert frozen and len(calls) == len(live)
    for wanted, ours in zip(*results, strict=True):
        assert (ours - wanted).norm() < 1e-4 * wanted.norm()
