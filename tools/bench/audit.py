"""Plant errors in a data set's labels, train on it, and count how many of them `detect audit` and ObjectLab find.

    python tools/bench/audit.py --out runs/audit data.root=BCCD [--cfg RECIPE] [key=value ...]

A twentieth of the boxes in each split are dropped, shifted or given another class. Each method may list as many
suspects as there are planted errors. The set's own errors count against both, so the figures are lower bounds. Run it
again with the same --out to go on. With --checkpoint instead, nothing is trained and val alone is audited.
It needs `pip install cleanlab`.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # run as a script, from any folder

import detect
from detect.api.audit import detections_for_audit, held_out_detections
from detect.cli import add_config_arguments, exit_status
from detect.config import load_config, parse_overrides
from detect.data.dataset import load_dataset
from detect.data.writing import write_dataset
from detect.evaluation import Detections
from detect.evaluation.suspects import Suspects, distinct, find_suspects
from detect.structures.table import AnnotationTable
from detect.utils.files import folder_written_aside
from detect.utils.overwriting import CONFIG
from tools.resuming import keep_to_settings, train_or_resume

SHARE = 0.05
SHIFTS = 0.25, 0.5  # of a box's own size, which leaves an IoU of about 0.3 to 0.6
KINDS = ("dropped", "shifted", "another class")
PEER_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.95)  # ObjectLab gets the best of these. Its default is the last.


class Planted(NamedTuple):
    images: np.ndarray  # [E]
    kinds: np.ndarray  # [E] places in KINDS
    boxes: np.ndarray  # [E, 2, 4] each box before and after


def corrupt(table: AnnotationTable, seed: int) -> tuple[AnnotationTable, Planted]:
    random = np.random.default_rng(seed)
    rows = random.permutation(np.flatnonzero(~table.difficult & ~table.crowd))[: round(SHARE * len(table.boxes))]
    kinds = np.arange(len(rows)) % len(KINDS)
    boxes, labels, keep = table.boxes.copy(), table.labels.copy(), np.ones(len(table.boxes), bool)
    dropped, shifted, swapped = (rows[kinds == kind] for kind in range(len(KINDS)))

    keep[dropped] = False
    angles = random.uniform(0, 2 * np.pi, len(shifted))
    moves = random.uniform(*SHIFTS, (len(shifted), 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    boxes[shifted] += np.tile(moves * (boxes[shifted, 2:] - boxes[shifted, :2]), 2)
    labels[swapped] = (labels[swapped] + random.integers(1, len(table.classes), len(swapped))) % len(table.classes)

    changed = replace(table, boxes=boxes, labels=labels)
    changed = replace(changed, boxes=changed.clipped_boxes())
    planted = Planted(table.owners()[rows], kinds, np.stack([table.boxes[rows], changed.boxes[rows]], 1))
    return changed.select_rows(keep), planted


def found_errors(planted: Planted, images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[E] whether each error is among the first E suspects. A suspect counts for one error, at IoU 0.5."""
    found = np.zeros(len(planted.images), bool)
    for image, box in zip(images[: len(found)], boxes, strict=False):
        if len(near := np.flatnonzero((planted.images == image) & ~found)):
            ious = box_iou(torch.tensor(planted.boxes[near]).flatten(0, 1), torch.tensor(box[None]))[:, 0]
            found[near[int(ious.argmax()) // 2]] = bool(ious.max() >= 0.5)
    return found


def objectlab(truth: AnnotationTable, found: Detections) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of PEER_THRESHOLDS, the images and boxes of cleanlab's suspects, the likeliest first."""
    from cleanlab.object_detection import rank

    found = found.select(np.lexsort((found.labels, found.images)))
    rows = np.column_stack([found.boxes, found.scores])
    labels, predictions = [], []
    for index in range(len(truth)):
        labels.append({"bboxes": truth.boxes[truth.rows(index)], "labels": truth.labels[truth.rows(index)]})
        own = found.images == index
        predictions.append([rows[own][found.labels[own] == label] for label in range(len(truth.classes))])
    inputs = {"auxiliary_inputs": rank._get_valid_inputs_for_compute_scores(rank.ALPHA, labels, predictions)}
    images, boxes = np.concatenate([found.images, truth.owners()]), np.concatenate([found.boxes, truth.boxes])
    for threshold in PEER_THRESHOLDS:
        overlooked = rank.compute_overlooked_box_scores(**inputs, high_probability_threshold=threshold)
        loose = rank.compute_badloc_box_scores(**inputs, low_probability_threshold=min(threshold, 0.5))
        swapped = rank.compute_swap_box_scores(**inputs, high_probability_threshold=threshold)
        order = np.argsort(np.concatenate([*overlooked, np.fmin(np.concatenate(loose), np.concatenate(swapped))]))
        yield images[order], boxes[order]


def train_on(splits: dict[Any, AnnotationTable], out: Path, cfg: str | None, overrides: dict[str, Any]) -> Path:
    keep_to_settings(out, overrides | {"cfg": cfg})
    root = out / "data"
    if not root.exists():
        with folder_written_aside(root) as partial:
            write_dataset(partial, splits, "voc")
    own_keys = {"data.root": root, "data.train": [], "data.val": []}
    return train_or_resume(out / "run", cfg, overrides | own_keys).checkpoint


def run(args: argparse.Namespace) -> None:
    overrides = parse_overrides(args.overrides)
    keys = load_config(args.cfg, overrides).data
    data = load_dataset(keys.folder, **keys.dataset_options)
    splits = {name: corrupt(data.splits[name], seed) for seed, name in enumerate(("train", "val"))}
    if args.checkpoint:
        del splits["train"]
    tables = {name: table for name, (table, _) in splits.items()}
    detector = detect.Detector.load(args.checkpoint or train_on(tables, args.out, args.cfg, overrides))

    print(f"| Split | Planted | Found | {' | '.join(KINDS)} | ObjectLab | at its best threshold |")
    for name, (truth, planted) in splits.items():
        models = [detections_for_audit(detector, truth)]
        print_row(name, truth, planted, models)
        if name == "train":
            config = load_config(args.out / "run" / CONFIG)
            models.append(held_out_detections(config, truth, np.arange(len(truth))))
            print_row("train, with folds", truth, planted, models)


def print_row(name: str, truth: AnnotationTable, planted: Planted, models: list[Detections]) -> None:
    """ObjectLab takes one model's detections, so it gets the best of them."""
    suspects = distinct(Suspects.ranked([find_suspects(truth, found) for found in models]), truth)
    ours = found_errors(planted, suspects.images, suspects.boxes)
    peer = np.max([[found_errors(planted, *each).mean() for each in objectlab(truth, found)] for found in models], 0)
    shares = [ours.mean(), *(ours[planted.kinds == kind].mean() for kind in range(len(KINDS))), peer[-1], max(peer)]
    print(f"| {name} | {len(ours)} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--out", type=Path, help="for the corrupted copy and the run")
    model.add_argument("--checkpoint", type=Path, help="a model that was not trained on val")
    return exit_status(run, parser.parse_intermixed_args())


if __name__ == "__main__":
    sys.exit(main())
