import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision.datasets.mnist
from PIL import Image
from rich.console import Console

from tools import mnist_autoencoder
from tools.mnist import tables, training

TOOL = Path(__file__).parents[2] / "tools" / "mnist_autoencoder.py"


def write_mnist(root, count=520):
    """IDX files whose digit n is a bar of brightness 255 at row n % 28."""
    raw = root / "MNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    images = torch.zeros(count, 28, 28, dtype=torch.uint8)
    images[torch.arange(count), torch.arange(count) % 28] = 255
    for split in ("train", "t10k"):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, count, 28, 28) + images.numpy().tobytes()
        )
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + bytes(count))
    return root


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("no network")

    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", refuse)


def test_digits_are_the_first_512_in_order_from_minus_one_to_one(tmp_path):
    digits = mnist_autoencoder.load_digits(write_mnist(tmp_path))
    assert digits.shape == (512, 784)
    assert digits.unique().tolist() == [-1, 1]
    assert (digits.argmax(1) // 28).tolist() == [n % 28 for n in range(512)]


def test_absent_data_is_downloaded(tmp_path, monkeypatch):
    def download(url, download_root, **kwargs):
        write_mnist(Path(download_root).parents[1])

    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", download)
    assert len(mnist_autoencoder.load_digits(tmp_path / "new")) == 512


@pytest.mark.parametrize("problem", ["no network", "holds 100 training digits", "already holds results", "1 or more"])
def test_problems_are_explained_before_training(tmp_path, capsys, problem):
    data, out = tmp_path / "data", tmp_path / "out"
    if problem != "no network":
        write_mnist(data, count=100)
    if problem == "already holds results":
        out.mkdir()
        (out / "results.json").write_text("[]")
    with pytest.raises(SystemExit, match="2"):
        mnist_autoencoder.main(["--data", str(data), "--out", str(out), "--epochs", str(int(problem != "1 or more"))])
    assert problem in capsys.readouterr().err


def test_the_window_moves_one_digit_a_step_and_stops_at_351():
    batches = training.windows(torch.arange(384))
    assert [batch.tolist() for batch in batches] == [list(range(n, n + 32)) for n in [*range(352), *[351] * 32]]


def test_the_network_has_the_published_layers():
    layers = [layer for layer in training.autoencoder() if isinstance(layer, torch.nn.Linear)]
    assert [784, *(layer.out_features for layer in layers)] == [784, 256, 64, 64, 256, 784]
    for layer in layers:
        assert not layer.bias.any()
        assert layer.weight.std().item() == pytest.approx((2 / sum(layer.weight.shape)) ** 0.5, rel=0.1)


def test_testing_uses_batch_statistics_and_leaves_the_model_alone():
    model, digits = training.autoencoder(), torch.randn(8, 784)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    output = training.reconstruct(model, digits)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(output, model.train()(digits))


def test_the_spread_is_over_each_losss_own_seeds():
    runs = [
        training.Run(loss, seed, 1, *[[9.0, column + seed / 10]] * 4)
        for seed in (1, 2, 3)
        for column, loss in enumerate(training.LOSSES)
    ]
    console = Console(width=100, record=True)
    console.print(tables.spread(runs))
    text = " ".join(console.export_text().split())
    assert "test MSE, mean 0.200000 1.200000 2.200000 3.200000 4.200000 std 0.100000" in text
    assert "lowest 0.100000 1.100000" in text


def test_one_epoch_from_another_folder(tmp_path):
    data, out = write_mnist(tmp_path / "data"), tmp_path / "out [x]"
    command = [sys.executable, TOOL, "--data", data, "--out", out, "--epochs", "1", "--jobs", "2"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.decode(errors="replace")
    assert "0.022330" in printed

    testing = mnist_autoencoder.load_digits(data)[384:]
    runs = [training.Run(**run) for run in json.loads((out / "results.json").read_text())]
    assert [run.loss for run in runs] == list(training.LOSSES)
    for run in runs:
        model = training.autoencoder()
        untrained = F.mse_loss(model(testing), testing).item()
        model.load_state_dict(torch.load(run.model_file(out)))
        assert run.test_mse == pytest.approx([F.mse_loss(model(testing), testing).item()], rel=1e-3)
        assert run.test_mse[0] < untrained / 2
        assert f"{run.testing[0]:.6f}" in printed
    for name in ("curves", "losses", "reconstructions"):
        with Image.open(out / f"{name}.png") as picture:
            assert picture.convert("L").getextrema() == (0, 255)
