import pytest
import torch

from detect.losses import _fused

# Tiny chunks send small test inputs down the paths that large ones take, the accelerator's among them.
TUNINGS = {
    "small": _fused.CPU,
    "chunked": _fused.Tuning(chunk=37, small=0, free_reads=True),
    "no-reads": _fused.Tuning(chunk=37, small=0, free_reads=False),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
PATHS = [*TUNINGS, "formula", *(pytest.param(name, marks=needs_cuda) for name in ("cuda-small", "cuda-chunked"))]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=PATHS)
def differentiate(request, monkeypatch):
    """`differentiate(loss, input, *tensors)` gives the value and the gradient of its sum, by each path in turn."""
    path = request.param
    device = "cuda" if path.startswith("cuda") else "cpu"
    monkeypatch.setattr(_fused, "CPU", TUNINGS.get(path, _fused.CPU))
    if path == "cuda-chunked":
        monkeypatch.setattr(_fused, "ACCELERATOR", TUNINGS["no-reads"])

    def run(loss, input, *tensors, **settings):
        input, tensors = input.detach().to(device), [tensor.to(device) for tensor in tensors]
        if path == "formula":
            value, pull = torch.func.vjp(lambda x: loss(x, *tensors, **settings), input)
        else:
            value = loss(input.requires_grad_(), *tensors, **settings)

            def pull(upstream):
                return torch.autograd.grad(value, input, upstream)

        return value.detach().cpu(), pull(torch.ones_like(value))[0].cpu()

    run.on_gpu = device == "cuda"
    return run
