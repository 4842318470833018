"""One trial, in a process of its own: train until the clock says stop, then score. race.py starts it."""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from detect.data.dataset import load_split
from detect.device import pick_device, tune_process
from detect.evaluation import Detections, score
from detect.structures.table import AnnotationTable
from detect.utils.files import write_json
from tools.bench.baselines.trial import VAL, Predict, Trial

BATCH_SIZE = 16


def measure(predict: Predict, truth: AnnotationTable) -> dict[str, float]:
    parts, started = [], time.perf_counter()
    for first in range(0, len(truth), BATCH_SIZE):
        indices = range(first, min(first + BATCH_SIZE, len(truth)))
        for index, found in zip(indices, predict([truth.path(index) for index in indices]), strict=True):
            parts.append(Detections(np.full(len(found[0]), index), *found))
    speed = len(truth) / (time.perf_counter() - started)
    scores = score(truth, Detections.concatenate(parts), "voc07").to_json()
    return {"map": scores["map"], "ap75": scores["ap75"], "images_per_second": speed}


def main(job: dict[str, Any]) -> None:
    device = pick_device(job["device"])
    tune_process(device)
    torch.manual_seed(0)
    trial = Trial(Path(job["root"]), Path(job["folder"]), device, job["started"], job["minutes"], job["lr"])
    module, function = job["baseline"].split(":")
    getattr(importlib.import_module(f"tools.bench.baselines.{module}"), function)(trial)
    assert trial.ready is not None
    minutes, predict = trial.ready
    result = {"lr": trial.lr, "weights": trial.weights, "images": trial.images, "minutes": minutes}
    result |= measure(predict, load_split(trial.root, [VAL]))
    write_json(trial.folder / "trial.json", result)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
