import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from detect import DetectError, Detector
from detect.cli import main
from tests.inference.checkpoints import CLASSES, lively_checkpoint

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

ROOT = Path(__file__).parents[2]
SCHEMES = {
    "sigmoid, edges, voting": {"model.box_coding": "distribution", "model.norm": "layer", "eval.box_voting": True},
    "softmax, padded": {"loss.classification": "softmax_ce", "data.resize": "pad"},
}


def export(folder, *words):
    return main(["export", "--checkpoint", str(folder / "best.pt"), "--out", str(folder / "model.onnx"), *words])


@pytest.fixture(scope="module")
def images(shapes):
    photos = [Image.open(shapes / f"JPEGImages/val_000{index}.jpg").resize((96, 64)) for index in (1, 4)]
    return np.stack([photos[0], Image.new("RGB", (96, 64), "black"), photos[1]])


@pytest.fixture(scope="module", params=SCHEMES)
def exported(request, tmp_path_factory):
    """A folder with a checkpoint and its export."""
    folder = tmp_path_factory.mktemp("export")
    lively_checkpoint(folder / "best.pt", SCHEMES[request.param], threshold=0.1)
    assert export(folder) == 0
    return folder


@pytest.mark.parametrize("rows", [[0], [1], [0, 1, 2]])
@pytest.mark.parametrize("blank_is_empty", [False, True])
def test_detections_equal_torchs(exported, images, rows, blank_is_empty):
    detector, model = Detector.load(exported / "best.pt", "cpu"), onnx.load(exported / "model.onnx")
    threshold = detector.score_threshold
    if blank_is_empty:  # random weights see things even there, so the threshold is raised past them
        threshold = float(detector(images[1]).scores[0]) + 1e-4
        next(each for each in model.graph.initializer if each.name == "score_threshold").float_data[0] = threshold
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {"images": images[rows], "contents": np.array([[96, 64]] * len(rows))}
    outputs = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    for row, found, *output in zip(rows, detector.predict(images[rows], threshold), *outputs, strict=True):
        boxes, scores, labels, count = output
        assert count == len(found)
        assert row == 0 or (count == 0) == (row == 1 and blank_is_empty)
        np.testing.assert_allclose(boxes[:count], found.boxes, atol=1e-3)
        np.testing.assert_allclose(scores[:count], found.scores, atol=1e-3)
        assert labels.tolist() == [*found.labels, *[-1] * (100 - count)] and not scores[count:].any()


def test_metadata_and_no_paths(exported):
    meta = onnxruntime.InferenceSession(exported / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(meta["classes"]) == CLASSES and json.loads(meta["input_size"]) == [96, 64]
    assert not re.search(rb"\w{4}\.py\b", (exported / "model.onnx").read_bytes())


def test_the_lines_in_the_docs_run_without_torch(exported, shapes):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    Image.open(shapes / "JPEGImages/val_0000.jpg").resize((120, 110)).save(exported / "photo.jpg", "PNG")
    script = f"import sys; sys.modules['torch'] = sys.modules['detect'] = None\n{code}"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=exported, text=True)
    rows, found = (
        [line.split() for line in printed.splitlines()],
        Detector.load(exported / "best.pt")(exported / "photo.jpg"),
    )
    assert [row[0] for row in rows] == found.names != []
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), np.c_[found.scores, found.boxes], atol=1e-3)


def test_a_model_trained_on_crops_is_exported_for_whole_images(tmp_path, images):
    lively_checkpoint(tmp_path / "best.pt", {"data.resize": "fit", "augment.crop": 64}, threshold=0.1)
    assert export(tmp_path) == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["pad"])
    boxes, _, _, counts = session.run(None, {"images": images[:1], "contents": [[96, 64]]})
    found = Detector.load(tmp_path / "best.pt", "cpu")(images[0])
    assert counts[0] == len(found) > 0
    np.testing.assert_allclose(boxes[0, : counts[0]], found.boxes, atol=1e-3)


@pytest.mark.parametrize("fault", ["boxes", "scores", "nms"])
def test_the_check_can_fail(exported, fault):
    from detect.export.check import check

    detector = Detector.load(exported / "best.pt", "cpu")
    postprocess = replace(detector.postprocess, nms_iou=0.05) if fault == "nms" else detector.postprocess
    if fault != "nms":
        (detector.network.box_head if fault == "boxes" else detector.network.class_head).outputs[0].weight *= 1.02
    with pytest.raises(DetectError, match="not written"):
        check((exported / "model.onnx").read_bytes(), detector.network, postprocess)


def test_without_nms(tmp_path, images):
    detector = Detector.load(lively_checkpoint(tmp_path / "best.pt"), "cpu")
    assert export(tmp_path, "--no-nms") == 0
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    logits = detector.network(torch.from_numpy(images).permute(0, 3, 1, 2))["logits"]
    np.testing.assert_allclose(scores, logits.sigmoid(), atol=1e-4)
    best = boxes[0, scores[0].max(1).argmax()].clip(0, [96, 64] * 2)
    np.testing.assert_allclose(best, detector(images[0]).boxes[0], atol=1e-3)


def test_refusals(tmp_path, monkeypatch, capsys):
    path = lively_checkpoint(tmp_path / "best.pt")
    before = path.read_bytes()
    assert export(tmp_path, "--out", str(path)) == 2 and path.read_bytes() == before
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert export(tmp_path) == 2
    assert "pip install onnxscript" in capsys.readouterr().err
