"""Time VOC scoring against a loop over detections, on one very crowded image, and with many classes.

python tools/bench/scoring.py FOLDER   # holds VOC2007/ and detections/comp4_det_test_*.txt
"""

import argparse
import timeit
from pathlib import Path

import numpy as np

from detect.data.dataset import load_split
from detect.evaluation import Detections, read_detections, score
from detect.structures.table import AnnotationTable


def loop_ap(truth: AnnotationTable, found: Detections, label: int, eleven_point: bool, iou: float = 0.5) -> float:
    """One class's AP, a detection at a time in the devkit's inclusive pixels. The tests use it as their oracle."""
    objects = {}
    for image in range(len(truth)):
        rows = truth.rows(image)
        own = truth.labels[rows] == label
        objects[image] = (truth.boxes[rows][own] + np.array([1.0, 1, 0, 0]), truth.difficult[rows][own])
    positives = sum(int((~difficult).sum()) for _, difficult in objects.values())
    found = found.select(found.labels == label)
    found = found.select(np.argsort(-found.scores, kind="stable"))

    taken, hits = set(), []
    for image, (x1, y1, x2, y2) in zip(found.images.tolist(), (found.boxes + [1, 1, 0, 0]).tolist(), strict=True):
        boxes, difficult = objects[image]
        if not len(boxes):
            hits.append(False)
            continue
        width = np.maximum(np.minimum(boxes[:, 2], x2) - np.maximum(boxes[:, 0], x1) + 1, 0)
        height = np.maximum(np.minimum(boxes[:, 3], y2) - np.maximum(boxes[:, 1], y1) + 1, 0)
        areas = (boxes[:, 2] - boxes[:, 0] + 1) * (boxes[:, 3] - boxes[:, 1] + 1)
        overlaps = width * height / (areas + (x2 - x1 + 1) * (y2 - y1 + 1) - width * height)
        best = overlaps.argmax()
        if overlaps[best] < iou:
            hits.append(False)
        elif not difficult[best]:
            hits.append((image, best) not in taken)
            taken.add((image, best))

    recall, precision = np.cumsum(hits) / positives, np.cumsum(hits) / np.arange(1, len(hits) + 1)
    if eleven_point:
        return sum(precision[recall >= point].max(initial=0) for point in np.arange(0, 1.1, 0.1)) / 11
    return sum(precision[rank:].max() for rank, hit in enumerate(hits) if hit) / positives


def scattered(images: int, classes: int) -> tuple[AnnotationTable, Detections]:
    """7 random objects in each image, and 100 detections: 7 near them, and the rest of random classes."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 400, (images, 100, 2))
    boxes = np.concatenate([corners, corners + random.uniform(10, 200, corners.shape)], axis=2)
    labels = random.integers(classes, size=(images, 100))
    names = [f"class {number}" for number in range(classes)]
    truth = AnnotationTable.from_boxes(names, [(640, 640)] * images, [*boxes[:, :7]], [*labels[:, :7]])
    moved = boxes.reshape(-1, 4) + random.normal(0, 2, (labels.size, 4))
    return truth, Detections(np.repeat(np.arange(images), 100), moved, random.random(labels.size), labels.ravel())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    truth = load_split(folder, ["VOC2007/ImageSets/Main/test.txt"], open_images=False)
    found = read_detections(folder / "detections", truth)
    corners = np.stack(np.divmod(np.arange(10_000), 100), axis=1) * 10.0
    boxes = np.hstack([corners, corners + 9])
    crowded = AnnotationTable.from_boxes(["cell"], [(1000, 1000)], [boxes], [np.zeros(len(boxes))])
    shifted = Detections(crowded.owners(), boxes + 0.5, np.linspace(1, 0, len(boxes)), crowded.labels)
    many_images, many_classes = scattered(5000, 80), scattered(500, 12_000)
    jobs = {
        "voc07": lambda: score(truth, found, "voc07").map,
        "voc07, a loop": lambda: np.mean([loop_ap(truth, found, label, True) for label in range(len(truth.classes))]),
        "10,000 in one image, voc12": lambda: score(crowded, shifted, "voc12").map,
        "10,000 in one image, coco": lambda: score(crowded, shifted, "coco").map,
        "5,000 images, 80 classes": lambda: score(*many_images, "coco").map,
        "500 images, 12,000 classes": lambda: score(*many_classes, "coco").map,
    }
    print(f"{len(truth):,} images, {len(found):,} detections; the median of 3 runs")
    for name, job in jobs.items():
        print(f"{name:28} mAP {job():.6f} {np.median(timeit.repeat(job, number=1, repeat=3)):7.3f} s")


if __name__ == "__main__":
    main()
