"""Keep the labels of a tenth of the training images, pre-label the rest, and score what a small model gains by it.

    python tools/bench/teaching.py --out runs/teaching --cfg voc_fast.yaml --teacher voc_best.yaml data.root=...

--cfg is the small model. It is taught once by the large one, and once, to compare, by itself. A fifth of the labelled
images is held out to choose the threshold of the pre-labels, so the real validation images only give the scores. Run it
again with the same --out to go on.
"""

import argparse
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # run as a script, from any folder

import detect
from detect.api.job import TrainResult
from detect.api.predict import predict_files
from detect.cli import add_config_arguments, exit_status
from detect.config import load_config, parse_overrides
from detect.data.dataset import load_dataset
from detect.data.writing import write_dataset
from detect.structures.table import AnnotationTable
from detect.utils.files import folder_written_aside
from tools.resuming import keep_to_settings, train_or_resume

HELD_OUT_SHARE = 0.2
LABELLED, HELD_OUT = "labelled/ImageSets/Main/train.txt", "labelled/ImageSets/Main/val.txt"


def deal(table: AnnotationTable, share: float, photos: Path) -> None:
    """Write a random `share` of `table` to photos/labelled, and the images alone of the rest to photos/unlabelled."""
    order = np.random.default_rng(0).permutation(len(table))
    labelled = round(share * len(table))
    val, train, rest = np.split(order, [round(HELD_OUT_SHARE * labelled), labelled])
    with folder_written_aside(photos) as partial:
        write_dataset(partial / "labelled", {"train": table.select(train), "val": table.select(val)}, "voc")
        (partial / "unlabelled").mkdir()
        for index in rest:
            shutil.copyfile(table.path(index), partial / "unlabelled" / f"{index}{table.path(index).suffix}")


def run(args: argparse.Namespace) -> None:
    overrides, photos = parse_overrides(args.overrides), args.out / "photos"
    config = load_config(args.cfg, overrides)
    load_config(args.teacher, overrides)  # A mistyped recipe must not claim the folder.
    table = load_dataset(config.data.folder, **config.data.dataset_options).train
    keep_to_settings(args.out, overrides | {key: vars(args)[key] for key in ("cfg", "teacher", "share", "epochs")})
    if not photos.exists():
        deal(table, args.share, photos)

    def train(name: str, cfg: str | None, sources: list[str], keys: dict[str, Any]) -> TrainResult:
        splits = {"data.root": photos, "data.train": sources, "data.val": HELD_OUT}
        return train_or_resume(args.out / name, cfg, overrides | splits | keys)

    runs = {}
    for name, cfg in (("large", args.teacher), ("small", args.cfg)):
        runs[name] = train(name, cfg, [LABELLED], {"train.epochs": args.epochs})
        if not (pre_labelled := photos / f"by_{name}").exists():
            predict_files(runs[name].checkpoint, [photos / "unlabelled"], out=pre_labelled, labels="voc")
        runs[f"taught_by_{name}"] = train(f"taught_by_{name}", args.cfg, [LABELLED, pre_labelled.name], {})

    for name, result in runs.items():
        scores = detect.evaluate(result.checkpoint, {"data.root": config.data.root, "data.val": config.data.val})
        print(f"{name}: {100 * scores.map:.1f} mAP and {100 * scores.to_json()['ap75']:.1f} AP75")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    parser.add_argument("--teacher", required=True, metavar="RECIPE", help="the large model")
    parser.add_argument("--share", type=float, default=0.1, help="of the training images, that keep their labels")
    parser.add_argument("--epochs", type=int, default=40, help="of the two runs on the labelled images alone")
    parser.add_argument("--out", type=Path, required=True, help="for the photos and the four runs")
    return exit_status(run, parser.parse_intermixed_args(argv))


if __name__ == "__main__":
    sys.exit(main())
