import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from detect import DetectError, Detector, evaluate, train
from detect.cli import main
from tests.inference.checkpoints import CLASSES, lively_checkpoint

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

ROOT = Path(__file__).parents[2]
SCHEMES = {
    "sigmoid, edges, voting": {"model.box_coding": "distribution", "model.norm": "layer", "eval.box_voting": True},
    "crops": {"data.resize": "fit", "augment.crop": 64},
    "softmax, padded": {"loss.classification": "softmax_ce", "data.resize": "pad"},
}


def export(folder, *words):
    return main(["export", "--checkpoint", str(folder / "best.pt"), "--out", str(folder / "model.onnx"), *words])


def order_like(found, boxes, scores, labels):
    """The places of `found`'s detections among these. Only scores that tie to rounding may have changed places."""
    distances = np.abs(found.boxes[:, None] - boxes).sum(-1) + 1e3 * (found.labels[:, None] != labels)
    order = np.array([row.argmin() for row in distances], int)
    assert sorted(order) == list(range(len(boxes)))
    np.testing.assert_allclose(scores[order], scores, atol=1e-6)
    return order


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
        assert (count == 0) == (row == 1) if blank_is_empty and row else count > 0 or blank_is_empty
        order = order_like(found, boxes[:count], scores[:count], labels[:count])
        np.testing.assert_allclose(boxes[order], found.boxes, atol=1e-3)
        np.testing.assert_allclose(scores[order], found.scores, atol=1e-3)
        assert [*labels[order], *labels[count:]] == [*found.labels, *[-1] * (100 - count)] and not scores[count:].any()


def test_metadata_and_no_paths(exported):
    meta = onnxruntime.InferenceSession(exported / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(meta["classes"]) == CLASSES and json.loads(meta["input_size"]) == [96, 64]
    assert not re.search(rb"\w{4}\.py\b", (exported / "model.onnx").read_bytes())


def test_the_lines_in_the_docs_run_without_torch(exported, shapes):
    code = re.search(
        r"```python\n(import json.*?)```", (ROOT / "docs/export.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    # The lines pad where the Detector can give an image its own size, so for that model the photo needs no padding.
    size = (120, 80) if Detector.load(exported / "model.onnx").resize.mode == "fit" else (120, 110)
    Image.open(shapes / "JPEGImages/val_0000.jpg").resize(size).save(exported / "photo.jpg", "PNG")
    script = f"import sys; sys.modules['torch'] = sys.modules['detect'] = None\n{code}"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=exported, text=True)
    rows, found = (
        [line.split() for line in printed.splitlines()],
        Detector.load(exported / "best.pt")(exported / "photo.jpg"),
    )
    assert [row[0] for row in rows] == found.names != []
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), np.c_[found.scores, found.boxes], atol=1e-3)


def assert_same(ours, theirs):
    order = order_like(theirs, ours.boxes, ours.scores, ours.labels)
    assert [ours.names[place] for place in order] == theirs.names != [] and ours.size == theirs.size
    np.testing.assert_allclose(ours.boxes[order], theirs.boxes, atol=2e-3)
    np.testing.assert_allclose(ours.scores[order], theirs.scores, atol=1e-4)


@pytest.mark.parametrize(
    "keys", [{"augment.scale": 1}, {**SCHEMES["crops"], "augment.flip": 0}], ids=["mirror", "zoom"]
)
def test_the_export_looks_at_the_same_views(tmp_path, shapes, keys):
    lively_checkpoint(tmp_path / "best.pt", keys | {"eval.tta": True}, threshold=0.1)
    assert export(tmp_path) == 0
    photo = Image.open(shapes / "JPEGImages/val_0002.jpg").resize((90, 200))
    assert_same(Detector.load(tmp_path / "model.onnx")(photo), Detector.load(tmp_path / "best.pt", "cpu")(photo))


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_detector_finds_the_same_in_the_export(exported, shapes, runtime):
    if runtime == "openvino":
        skip_without_openvino()
    photo = Image.open(shapes / "JPEGImages/val_0002.jpg")
    photos = [photo.resize(size) for size in ((120, 110), (300, 100), (90, 200))]
    ours, theirs = Detector.load(exported / "model.onnx", runtime=runtime), Detector.load(exported / "best.pt", "cpu")
    assert (ours.classes, ours.score_threshold) == (CLASSES, 0.1)
    for threshold in (None, 0.12, 0.07, None):  # the built-in one, then either side of it, and back
        for pair in zip(ours.predict(photos, threshold), theirs.predict(photos, threshold), strict=True):
            assert_same(*pair)
    assert_same(ours(photos[1], tile=150), theirs(photos[1], tile=150))


def skip_without_openvino():
    if find_spec("openvino") is None:  # Importing it directly would report that over the network.
        pytest.skip("OpenVINO is not installed")


def run_without_torch(words, folder):
    script = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
for name in ("torch", "torchvision", "timm", "albumentations"):
    sys.modules[name] = None
from detect.cli import main
assert main({words!r}) == 0
assert "onnxruntime" not in sys.modules or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not [name for name in sys.modules if name.startswith(("openvino_telemetry", "openvino.tools.ovc"))]
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_the_commands_need_no_torch_and_send_nothing(exported, shapes, runtime, tmp_path):
    if runtime == "openvino":
        skip_without_openvino()
    model = ["--checkpoint", str(exported / "model.onnx"), "--runtime", runtime]
    run_without_torch(["predict", *model, str(shapes / "JPEGImages/val_0000.jpg"), "--out", "drawn"], tmp_path)
    assert json.loads((tmp_path / "drawn/predictions.json").read_text())[0]["detections"]
    run_without_torch(["eval", *model, f"data.root={shapes}", "--json", "scores.json"], tmp_path)
    assert json.loads((tmp_path / "scores.json").read_text())["images"] == 11


def rewritten(path, out, keep=None, **changes):
    model = onnx.load(path)
    texts = {each.key: each.value for each in model.metadata_props if keep is None or each.key in keep}
    onnx.helper.set_model_props(model, texts | changes)
    onnx.save(model, out)
    return out


def test_a_file_with_only_the_first_releases_metadata_opens(exported, images, tmp_path):
    first = ("format_version", "classes", "input_size", "pad", "nms", "score_threshold", "nms_iou")
    old = rewritten(exported / "model.onnx", tmp_path / "old.onnx", first)
    assert_same(Detector.load(old)(images[0]), Detector.load(exported / "best.pt", "cpu")(images[0]))


def test_what_a_detector_refuses(exported, tmp_path):
    path = exported / "model.onnx"
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:5000])
    cases = {
        "cut short": partial(Detector.load, tmp_path / "cut.onnx"),
        "There is no model": partial(Detector.load, tmp_path / "absent.onnx"),
        "not as `detect export`": partial(Detector.load, rewritten(path, tmp_path / "foreign.onnx", ())),
        "later release": partial(Detector.load, rewritten(path, tmp_path / "new.onnx", format_version="2")),
        "eval.nms_iou is built in": partial(Detector.load, path, overrides={"eval": {"nms_iou": 0.3}}),
        "runs on the CPU": partial(Detector.load, path, "cuda"),
        "is for an .onnx file": partial(Detector.load, exported / "best.pt", runtime="openvino"),
        "Give data.root": partial(evaluate, path),
        "can only predict": partial(train, None, {"model.init": path}),
    }
    for message, call in cases.items():
        with pytest.raises(DetectError, match=message):
            call()


def test_int8_is_scored_on_the_images_that_the_run_held_out(tmp_path, tiny, shapes, capsys):
    for folder in ("JPEGImages", "Annotations"):
        shutil.copytree(shapes / folder, tmp_path / "data" / folder)
    root = {"data.root": tmp_path / "data"}
    run = train(
        None, tiny | root | {"train.epochs": 25, "eval.every": 99, "eval.metric": "coco", "output": tmp_path / "run"}
    )
    assert export(run.output, "--int8") == 0
    said = re.search(r"AP is ([\d.]+) in INT8 and ([\d.]+) in float32", capsys.readouterr().out)
    scores = evaluate(run.output / "model.onnx", root)
    assert scores.to_json()["images"] == run.results["images"] < 33
    assert [float(said[1]), float(said[2])] == pytest.approx([100 * scores.map, 100 * run.map], abs=0.1)
    assert scores.map > run.map - 0.01 > 0.05
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(run.output / "model.onnx").graph.node}
    assert export(run.output) == 0  # It is known as an export, and so is replaced.


def test_more_layers_are_left_in_float_until_the_loss_is_small(exported, images):
    from detect.export.int8 import quantise

    model, scores = onnx.load(exported / "model.onnx"), iter([0.5, 0.4, 0.48, 0.495])
    result = quantise(model, images, lambda content: next(scores))
    assert (result.float_layers, result.ap, result.float_ap) == (4, 0.495, 0.5)
    graph = onnx.load_from_string(result.content).graph
    weights = {each.name for each in graph.initializer}
    assert len(weights & {node.input[1] for node in graph.node if node.op_type == "Conv"}) == 4


@pytest.mark.parametrize("fault", ["boxes", "scores", "nms"])
def test_the_check_can_fail(exported, fault):
    from detect.export.check import check

    model = Detector.load(exported / "best.pt", "cpu").model
    postprocess = replace(model.postprocess, score_threshold=model.score_threshold)
    check((exported / "model.onnx").read_bytes(), model.network, postprocess)
    if fault == "nms":
        postprocess = replace(postprocess, nms_iou=0.05)
    else:
        (model.network.box_head if fault == "boxes" else model.network.class_head).outputs[0].weight *= 1.02
    with pytest.raises(DetectError, match="not written"):
        check((exported / "model.onnx").read_bytes(), model.network, postprocess)


def test_without_nms(tmp_path, images):
    keys = {"model.backbone": "test_convnext", "model.norm": "layer", "model.box_coding": "distribution"}
    detector = Detector.load(
        lively_checkpoint(tmp_path / "best.pt", keys | {"eval.box_voting": True}, threshold=0.1), "cpu"
    )
    assert export(tmp_path, "--no-nms") == 0
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    logits = detector.model.network(torch.from_numpy(images).permute(0, 3, 1, 2))["logits"]
    np.testing.assert_allclose(scores, logits.sigmoid(), atol=1e-4)
    assert_same(Detector.load(tmp_path / "model.onnx")(images[0]), detector(images[0]))
    network = cv2.dnn.readNetFromONNX(str(tmp_path / "model.onnx"))
    network.setInput(images[:1])
    for theirs, ours in zip(network.forward(["boxes", "scores"]), (boxes, scores), strict=True):
        np.testing.assert_allclose(theirs, ours[:1], atol=2e-3)


def test_refusals(tmp_path, monkeypatch, capsys):
    path = lively_checkpoint(tmp_path / "best.pt")
    before = path.read_bytes()
    assert export(tmp_path, "--out", str(path)) == 2 and path.read_bytes() == before
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert export(tmp_path) == 2
    assert "pip install onnxscript" in capsys.readouterr().err
