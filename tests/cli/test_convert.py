import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models.detection import retinanet_resnet50_fpn_v2

import detect
from detect.api import convert
from detect.cli import main
from detect.runs.checkpoint import Checkpoint
from tests.inference.checkpoints import stir_norms

NAME = "retinanet_resnet50_fpn_v2"


@pytest.fixture(scope="module")
def theirs():
    torch.manual_seed(0)
    model = retinanet_resnet50_fpn_v2(weights=None, weights_backbone=None).eval().requires_grad_(False)
    stir_norms(model)
    model.head.classification_head.cls_logits.weight *= 3
    return model


@pytest.fixture(scope="module")
def converted(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("convert")
    torch.save(theirs.state_dict(), folder / "weights.pth")
    assert main(["convert", NAME, "--weights", str(folder / "weights.pth"), "--out", str(folder / "coco.pt")]) == 0
    return folder / "coco.pt"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Points the download at a file of the given name in `tmp_path`, on a loopback server."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield lambda name: monkeypatch.setattr(convert, "WEIGHTS_URL", f"http://127.0.0.1:{server.server_port}/{name}")
    server.shutdown()
    server.server_close()


def test_gives_torchvisions_detections(theirs, converted, shapes):
    image = np.array(Image.open(shapes / "JPEGImages/val_0000.jpg").resize((800, 800)))
    with torch.inference_mode():
        (wanted,) = theirs([torch.from_numpy(image).permute(2, 0, 1) / 255])
    detector = detect.Detector.load(converted, "cpu")
    found = detector(image, score_threshold=0.05)
    assert len(found) == len(wanted["scores"]) == 300
    # Scores that are all but equal may swap places, so each is paired with its nearest.
    errors = np.abs(found.boxes[:, None] - wanted["boxes"].numpy()).max(-1)
    errors[found.labels[:, None] != wanted["labels"].numpy()] = np.inf
    assert sorted(errors.argmin(1)) == list(range(300)) and errors.min(1).max() < 0.05
    np.testing.assert_allclose(found.scores, wanted["scores"][errors.argmin(1)], atol=1e-4)
    assert len(set(detector.classes)) == 91 and detector.classes[1::89] == ["person", "toothbrush"]


def test_fine_tuning_starts_from_it(converted, shapes, tmp_path):
    keys = {"data.root": shapes, "data.image_size": 64, "data.workers": 0, "train.minutes": 1e-6, "train.lr": 1e-9}
    result = detect.train(None, keys | {"model.init": converted, "output": tmp_path / "run", "device": "cpu"})
    before, after = Checkpoint.load(converted), Checkpoint.load(result.output / "best.pt")
    assert after.classes == ["circle", "square", "triangle"]
    for key in ("backbone.body.conv1.weight", "class_head.tower.3.0.weight", "box_head.outputs.0.weight"):
        torch.testing.assert_close(after.model[key], before.model[key])


def test_download(converted, served, tmp_path):
    content = converted.with_name("weights.pth").read_bytes()
    name = f"weights-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    (tmp_path / name).write_bytes(content)
    served(name)
    assert main(["convert", NAME, "--out", str(tmp_path / "coco.pt")]) == 0
    torch.testing.assert_close(Checkpoint.load(tmp_path / "coco.pt").model, Checkpoint.load(converted).model)


@pytest.mark.parametrize("name", ["absent-00000000.pth", "changed-00000000.pth"])
def test_a_failed_download_says_what_to_do(served, tmp_path, capsys, name):
    torch.save({}, tmp_path / "changed-00000000.pth")
    served(name)
    assert main(["convert", NAME, "--out", str(tmp_path / "coco.pt")]) == 2
    assert "--weights FILE" in capsys.readouterr().err and not (tmp_path / "coco.pt").exists()


def test_refusals(tmp_path, capsys):
    torch.save({"fc.weight": torch.zeros(1)}, tmp_path / "other.pth")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pth")
    cases = [
        ("other.pth", "coco.pt", "not the state dict"),
        ("pickled.pth", "coco.pt", "more than weights"),
        ("absent.pth", "coco.pt", "no weights file"),
        ("other.pth", "other.pth", "never overwritten"),
    ]
    for weights, out, words in cases:
        assert main(["convert", NAME, "--weights", str(tmp_path / weights), "--out", str(tmp_path / out)]) == 2
        assert words in capsys.readouterr().err
