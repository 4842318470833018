import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from detect.evaluation import METRICS, MeanAveragePrecision, score
from tests.evaluation.cases import random_case

TARGET = {"boxes": [[0, 0, 10, 10]], "labels": [7]}
PREDICTION = TARGET | {"scores": [0.9]}


@pytest.mark.parametrize("metric", METRICS)
def test_batches_of_tensors_score_as_the_table_does(metric):
    truth, found = random_case(0, images=12, crowd=0.1, difficult=0.1)
    truth = replace(truth, classes=("0", "1", "2"))
    found = found.select(found.images.argsort(kind="stable"))
    ours = MeanAveragePrecision(metric)
    for image in range(len(truth)):
        rows, own = truth.rows(image), found.select(found.images == image)
        target = {"boxes": truth.boxes, "labels": truth.labels, "iscrowd": truth.crowd, "difficult": truth.difficult}
        prediction = {"boxes": own.boxes, "scores": own.scores, "labels": own.labels.astype(float)}
        ours.update(
            [{key: torch.from_numpy(values) for key, values in prediction.items()}],
            [{key: torch.from_numpy(values[rows]) for key, values in target.items()}],
        )
    assert ours.compute() == score(truth, found, metric).to_json()
    assert 0.01 < ours.compute()["map"] < 0.9


def test_names_empty_images_and_reset():
    metric, nothing = MeanAveragePrecision(), {"boxes": [], "labels": [], "scores": []}
    cat = {"labels": ["cat"]}
    metric.update([PREDICTION | cat, nothing, nothing], [TARGET | cat, TARGET, nothing])
    assert (metric.compute()["per_class"], metric.compute()["images"]) == ({"7": 0, "cat": 1}, 3)
    metric.reset()
    assert (metric.compute()["map"], metric.compute()["images"]) == (0, 0)


@pytest.mark.parametrize(
    ("prediction", "cause"),
    [
        (TARGET, "no 'scores'"),
        (PREDICTION | {"scores": [0.9, 0.8]}, r"scores must be \[1\]"),
        (PREDICTION | {"boxes": [[20, 20, 10, 10]]}, "xyxy"),
        (PREDICTION | {"scores": [float("nan")]}, "NaN"),
    ],
)
def test_bad_input_is_named_and_adds_nothing(prediction, cause):
    metric = MeanAveragePrecision()
    with pytest.raises(ValueError, match=cause):
        metric.update([PREDICTION, prediction], [TARGET, TARGET])
    assert metric.compute()["images"] == 0


def test_it_needs_no_torch():
    code = "import sys; from detect.evaluation import MeanAveragePrecision; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
