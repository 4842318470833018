import copy

import torch

from detect.optim.muon import MuonAdamW


def test_it_is_torchs_muon_for_marked_weights_and_adamw_for_the_rest(device):
    torch.manual_seed(0)
    conv, bias = torch.randn(8, 4, 3, 3).to(device, memory_format=torch.channels_last), torch.randn(8).to(device)
    start, matrix, other_bias = conv.flatten(1).clone(), conv.flatten(1).clone(), bias.clone()
    rates = {"lr": 0.1, "weight_decay": 0.05}
    ours = MuonAdamW([{"params": [conv], "muon": True}, {"params": [bias], "muon": False}], fused=True, **rates)
    theirs = (
        torch.optim.Muon([matrix], adjust_lr_fn="match_rms_adamw", **rates),
        torch.optim.AdamW([other_bias], **rates),
    )
    for _ in range(8):  # On a GPU, the later ones replay a graph.
        conv.grad, bias.grad = torch.randn_like(conv), torch.randn_like(bias)
        matrix.grad, other_bias.grad = conv.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in (ours, *theirs):
            optimizer.step()
        ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    assert (conv.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # torch orthogonalises in bfloat16
    torch.testing.assert_close(bias, other_bias)
