"""detect's voc_fast.yaml, through the public calls."""

import json
import shutil
from pathlib import Path

import detect
from detect.config import load_config
from tools.bench.entrants.heat import TRAIN, Found, Heat

UNCOUNTED = 0.15  # minutes that train.minutes leaves out: reading labels, building, saving and the report


def voc_fast(heat: Heat) -> None:
    # A run always ends by validating. Scoring is off the clock, so as for YOLO that is on one training image.
    root, one = heat.folder / "data", "VOC2007/ImageSets/Main/one.txt"
    for folder in (root, heat.folder / "run"):
        shutil.rmtree(folder, ignore_errors=True)  # of a heat that was stopped
    (root / TRAIN).parent.mkdir(parents=True)
    for name in ("VOC2007/Annotations", "VOC2007/JPEGImages", TRAIN):
        (root / name).symlink_to(heat.root / name)
    (root / one).write_text((root / TRAIN).read_text().split()[0])

    train = detect.train  # imports on first use
    keys = {
        "data.root": root,
        "data.train": TRAIN,
        "data.val": one,
        "device": str(heat.device),
        "output": heat.folder / "run",
    }
    run = train("voc_fast.yaml", {**keys, "train.minutes": heat.minutes - heat.elapsed - UNCOUNTED}).output
    minutes, config = heat.elapsed, load_config(run / "config.yaml")
    detector = detect.Detector.load(run / "last.pt", heat.device)

    def predict(paths: list[Path]) -> list[Found]:
        return [(each.boxes, each.scores, each.labels) for each in detector.predict(paths, config.eval.score_threshold)]

    heat.models.append((minutes, predict))
    heat.lr, heat.weights = config.train.lr, sum(weight.numel() for weight in detector.network.parameters())
    heat.images = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["step"] * config.train.batch_size
