import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import onnxruntime themselves
if "PYTEST_XDIST_WORKER" in os.environ:  # Threads of tests that run side by side would wait for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch  # noqa: E402 (it reads the number of threads)

if not torch.cuda.is_available():  # Triton reads this when it is first imported.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds VOCdevkit, BCCD, MNIST and reference."""
    folder = os.environ.get("DETECT_TEST_DATA")
    if not folder:
        pytest.skip("DETECT_TEST_DATA is not set to a folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A tiny generated data set, with an odd number of validation images."""
    from detect.data.shapes import generate_shapes

    root = tmp_path_factory.mktemp("data") / "shapes"
    generate_shapes(root, train=22, val=11, side=64)
    return root


@pytest.fixture(scope="session")
def tiny(shapes):
    """Overrides for a run of six steps an epoch that takes a second or two and fetches nothing."""
    return {
        "device": "cpu",
        "data.root": shapes,
        "data.image_size": 64,
        "data.workers": 0,
        "model.backbone": "test_resnet",
        "model.pretrained": False,
        "model.channels": 16,
        "anchors.sizes": [12, 24, 48],
        "anchors.reference_size": None,
        "train.batch_size": 4,
        "train.epochs": 3,
        "train.lr": 0.005,
        "eval.batch_size": 4,
    }


@pytest.fixture
def two_threads(monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device(request.param)
