from importlib.util import find_spec

import numpy as np
import pytest
import torch

from detect.losses import _fused, _gpu

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
PATHS = [
    "small",
    "chunked",
    "formula",
    pytest.param("triton", marks=needs_triton),
    pytest.param("cuda-formula", marks=needs_cuda),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def triton_device(monkeypatch):
    """Where the Triton kernels run: on a GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(_gpu, "DEVICE_TYPE", device)
    assert _gpu.kernels()
    with np.errstate(all="ignore"):  # The interpreter computes in NumPy, which warns of each infinity.
        yield device


@pytest.fixture(params=PATHS)
def differentiate(request, monkeypatch):
    """`differentiate(loss, input, *tensors)` gives the value and the gradient of its sum, by each path in turn."""
    path, device = request.param, "cpu"
    if path == "chunked":  # Tiny chunks send small inputs down the path that large ones take.
        monkeypatch.setattr(_fused, "_CHUNK", 37)
        monkeypatch.setattr(_fused, "_SMALL", 0)
    elif path == "triton":
        device = request.getfixturevalue("triton_device")
    elif path == "cuda-formula":
        monkeypatch.setattr(_gpu, "kernels", lambda: None)
        device = "cuda"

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
