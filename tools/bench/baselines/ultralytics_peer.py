"""Ultralytics' YOLO26n, under its own trainer. timm has no weights for its backbone, so it is given detect's."""

import copy
import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
import yaml

from detect.data.dataset import load_split
from tools.bench.baselines.trial import TRAIN, ImageDetections, Trial

SIDE, BATCH_SIZE = 256, 16


def write_data(root: Path, folder: Path) -> None:
    """A copy of the training set in YOLO's layout, made before the clock starts. The trainer may rewrite images."""
    table = load_split(root, [TRAIN]).for_training()
    for name in ("images", "labels", "Ultralytics"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index in range(len(table)):
        image, rows = table.path(index), table.rows(index)
        shutil.copyfile(image, folder / "images" / image.name)
        low, high = np.split(table.boxes[rows] / np.tile(table.sizes[index], 2), 2, axis=1)
        lines = np.column_stack([table.labels[rows], (low + high) / 2, high - low])
        np.savetxt(folder / "labels" / f"{image.stem}.txt", lines, "%.6g")
    (folder / "one.txt").write_text(f"./images/{table.path(0).name}\n")  # it insists on a validation
    keys = {"path": str(folder.resolve()), "train": "images", "val": "one.txt", "names": list(table.classes)}
    (folder / "data.yaml").write_text(yaml.safe_dump(keys))
    # Even offline, it would fetch a font of this name.
    shutil.copyfile(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), folder / "Ultralytics/Arial.ttf")


def yolo(trial: Trial) -> None:
    data, threads = trial.folder.parent / "yolo_data", torch.get_num_threads()
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(data.resolve()))
    from ultralytics import YOLO, settings  # it reads those as it is imported

    from tools.bench.baselines.yolo_grafted import Trainer

    settings.update(sync=False, tensorboard=False)

    def start(trainer: Any) -> None:
        torch.set_num_threads(threads)  # it would leave a core idle
        trainer.model.to(memory_format=torch.channels_last)
        trainer.args.time = (trial.minutes - trial.elapsed) / 60
        trial.weights = sum(weight.numel() for weight in trainer.model.parameters())

    def keep(trainer: Any) -> None:
        trained = YOLO("yolo26n.yaml")
        trained.model = copy.deepcopy(trainer.ema.ema)
        trial.keep(partial(_predict, trained, trial.device, threads))

    model = YOLO("yolo26n.yaml")
    model.add_callback("on_train_start", start)
    model.add_callback("on_train_batch_end", lambda _: trial.note_step(BATCH_SIZE))
    model.add_callback("on_train_end", keep)
    model.train(
        trainer=Trainer,
        data=data / "data.yaml",
        project=trial.folder.resolve(),
        device=str(trial.device),
        imgsz=SIDE,
        batch=BATCH_SIZE,
        nbs=BATCH_SIZE,  # a step for each batch, and a short warm-up, suit a short run
        warmup_epochs=0.5,
        warmup_bias_lr=0.0,
        optimizer="AdamW",
        lr0=trial.lr,
        time=trial.minutes / 60,
        amp=trial.device.type == "cuda",  # on a CPU it takes only float32
        cache="ram",
        pretrained=False,
        val=False,
        plots=False,
    )


def _predict(model: Any, device: torch.device, threads: int, paths: list[Path]) -> list[ImageDetections]:
    torch.set_num_threads(threads)
    results = model.predict(
        paths, imgsz=SIDE, conf=0.01, iou=0.5, max_det=100, batch=len(paths), device=str(device), verbose=False
    )
    found = [result.boxes.cpu().numpy() for result in results]
    return [(boxes.xyxy, boxes.conf, boxes.cls) for boxes in found]
