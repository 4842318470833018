"""detect's voc_fast.yaml, through the public calls."""

import json
import shutil
from pathlib import Path

import detect
from detect.config import load_config
from tools.bench.baselines.trial import TRAIN, ImageDetections, Trial

UNCOUNTED = 0.15  # minutes that train.minutes leaves out: reading labels, building, saving and the report


def voc_fast(trial: Trial) -> None:
    # A run always ends by validating. Scoring is off the clock, so as for YOLO that is on one training image.
    root, one = trial.folder / "data", "VOC2007/ImageSets/Main/one.txt"
    for folder in (root, trial.folder / "run"):
        shutil.rmtree(folder, ignore_errors=True)  # of a trial that was stopped
    (root / TRAIN).parent.mkdir(parents=True)
    for name in ("VOC2007/Annotations", "VOC2007/JPEGImages", TRAIN):
        (root / name).symlink_to(trial.root / name)
    (root / one).write_text((root / TRAIN).read_text().split()[0])

    train = detect.train  # imports on first use
    keys = {
        "data.root": root,
        "data.train": TRAIN,
        "data.val": one,
        "device": str(trial.device),
        "output": trial.folder / "run",
    }
    run = train("voc_fast.yaml", {**keys, "train.minutes": trial.minutes - trial.elapsed - UNCOUNTED}).output
    minutes, config = trial.elapsed, load_config(run / "config.yaml")
    detector = detect.Detector.load(run / "last.pt", trial.device)

    def predict(paths: list[Path]) -> list[ImageDetections]:
        return [(each.boxes, each.scores, each.labels) for each in detector.predict(paths, config.eval.score_threshold)]

    trial.ready = minutes, predict
    trial.lr = config.train.lr
    trial.weights = sum(weight.numel() for weight in detector.model.network.parameters())  # type: ignore[attr-defined]
    trial.images = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["step"] * config.train.batch_size
