import pytest
import torch

import detect
from detect.runs.checkpoint import Checkpoint
from tests.inference.checkpoints import lively_checkpoint


def new_run(tiny, tmp_path, scheme="sigmoid_focal", **more):
    old = lively_checkpoint(tmp_path / "old.pt", {"loss.classification": scheme}, ["zebra", "Circle"], threshold=0.02)
    keys = {key: tiny[key] for key in ("device", "data.root", "data.workers", "train.batch_size")}
    return keys | {"model.init": old, "model.keep_classes": True, "train.epochs": 2, "output": tmp_path / "a"} | more


@pytest.mark.parametrize("scheme", ["sigmoid_focal", "softmax_ce"])
def test_old_classes_stay_first_and_are_not_scored_without_labels(tiny, tmp_path, scheme):
    rows = []
    result = detect.train(None, new_run(tiny, tmp_path, scheme), on_epoch=rows.append)
    detector = detect.Detector.load(result.checkpoint)
    assert detector.classes == ["zebra", "Circle", "square", "triangle"] and detector.resize.size == (96, 64)
    assert result.results["per_class"]["zebra"] is None and rows[0]["keep_loss"] > 0


def test_it_resumes_exactly(tiny, tmp_path):
    def stop(row):
        raise KeyboardInterrupt

    keys = new_run(tiny, tmp_path)
    whole = detect.train(None, keys)
    with pytest.raises(KeyboardInterrupt):
        detect.train(None, keys | {"output": tmp_path / "b"}, on_epoch=stop)
    weights = [Checkpoint.load(run.output / "last.pt").model for run in (whole, detect.resume(tmp_path / "b"))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_dropped_classes_are_named(tiny, tmp_path, capsys):
    detect.train(None, new_run(tiny, tmp_path) | {"model.keep_classes": False, "train.epochs": 1})
    assert "will not find zebra" in capsys.readouterr().out


@pytest.mark.parametrize("keys", [{"model.init": None}, {"loss.classification": "softmax_ce"}])
def test_what_cannot_be_kept_is_refused(tiny, tmp_path, keys):
    with pytest.raises(detect.DetectError, match="model.keep_classes needs"):
        detect.train(None, new_run(tiny, tmp_path) | keys)
