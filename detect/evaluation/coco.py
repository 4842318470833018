"""COCO average precision, through pycocotools."""

import contextlib
import io
from collections import defaultdict
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect.data.table import AnnotationTable
from detect.evaluation.matching import overlaps
from detect.evaluation.results import Detections, Scores, to_xywh

# pycocotools visits every (detection, object) pair of an image and class 40 times in Python.
_DENSE_PAIRS = 400


def score_coco(truth: AnnotationTable, found: Detections, max_detections: int) -> Scores:
    # Equal scores rank by image id, so the ids given to pycocotools keep the order of the table's own.
    names = truth.names.tolist()
    keys: list[Any] = [int(name) for name in names] if truth.integer_ids else names
    ids = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    # `iscrowd` overwrites `ignore`, so a difficult box is ignored by an area outside every range.
    areas = np.where(truth.difficult, -1, truth.areas)
    objects = _rows(ids[truth.owners()], truth.labels, truth.exact_boxes(), area=areas, iscrowd=truth.crowd.astype(int))
    sides = to_xywh(found.boxes)[:, 2:]
    detections = _rows(ids[found.images], found.labels, found.boxes, area=sides.prod(axis=1), score=found.scores)

    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _Evaluator(_coco(truth, objects), _coco(truth, detections), "bbox")
        evaluator.params.maxDets = [max_detections]
        evaluator.near = _near_objects(truth, found, evaluator.params.iouThrs[0])
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0]  # [IoU, recall, class, size]; -1 where there is no truth
    extra = {"ap50": _mean(precision[0, ..., 0]), "ap75": _mean(precision[5, ..., 0])}
    extra |= {f"ap_{size}": _mean(precision[..., index]) for index, size in enumerate(("small", "medium", "large"), 1)}
    extra["ar"] = _mean(evaluator.eval["recall"][:, :, 0, 0])
    per_class = {name: _mean(precision[:, :, label, 0]) for label, name in enumerate(truth.classes)}
    return Scores("coco", _mean(precision[..., 0]) or 0.0, per_class, extra)


def _mean(values: np.ndarray) -> float | None:
    known = values[values > -1]
    # pycocotools adds an epsilon to each divisor, which would leave a perfect score a hair under 1.
    return round(float(known.mean()), 14) if known.size else None


def _rows(images: np.ndarray, labels: np.ndarray, boxes: np.ndarray, **more: np.ndarray) -> list[dict[str, Any]]:
    # Ids start at 1, since pycocotools takes a match with id 0 for no match.
    columns = {
        "id": np.arange(1, len(boxes) + 1),
        "image_id": images,
        "category_id": labels,
        "bbox": to_xywh(boxes),
        **more,
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def _coco(truth: AnnotationTable, rows: list[dict[str, Any]]) -> COCO:
    """Built directly, since `loadRes` fails on an empty list."""
    coco = COCO()
    images, categories = ([{"id": index} for index in range(count)] for count in (len(truth), len(truth.classes)))
    coco.dataset = {"images": images, "categories": categories, "annotations": rows}
    coco.createIndex()
    return coco


def _near_objects(truth: AnnotationTable, found: Detections, least: float) -> dict[int, list[tuple[float, int]]]:
    """Detection id -> (overlap, object id) of the objects that it could match, best first, the later of equals."""
    near = defaultdict(list)
    for detections, counts, rows, values in overlaps(truth, found, np.ones(len(truth.boxes), bool)):
        close = values >= least
        columns = (np.repeat(detections, counts)[close] + 1, values[close], rows[close] + 1)
        for detection, value, row in zip(*(column.tolist() for column in columns), strict=True):
            near[detection].append((value, row))
    return {detection: sorted(options, reverse=True) for detection, options in near.items()}


class _Evaluator(COCOeval):
    """COCOeval, with the same matching done over the overlapping pairs alone where an image is crowded.

    One image of 10,000 objects would otherwise take billions of steps.
    """

    near: dict[int, list[tuple[float, int]]]

    def _is_dense(self, image: int, category: int) -> bool:
        return len(self._gts.get((image, category), ())) * len(self._dts.get((image, category), ())) > _DENSE_PAIRS

    def computeIoU(self, image: int, category: int) -> Any:
        return [] if self._is_dense(image, category) else super().computeIoU(image, category)

    def evaluateImg(self, image: int, category: int, sizes: list[float], limit: int) -> dict[str, Any] | None:
        if not self._is_dense(image, category):
            return super().evaluateImg(image, category, sizes, limit)
        objects = self._gts[image, category]
        detections = sorted(self._dts[image, category], key=lambda each: -each["score"])[:limit]
        crowds = {each["id"] for each in objects if each["iscrowd"]}
        ignored = {each["id"]: each["iscrowd"] or not sizes[0] <= each["area"] <= sizes[1] for each in objects}
        matches = np.zeros((len(self.params.iouThrs), len(detections)))
        skipped = np.tile([not sizes[0] <= each["area"] <= sizes[1] for each in detections], (len(matches), 1))
        taken: list[set[int]] = [set() for _ in matches]
        for column, detection in enumerate(detections):
            if detection["id"] not in self.near:
                continue
            options = sorted(self.near[detection["id"]], key=lambda option: ignored[option[1]])
            for row, threshold in enumerate(self.params.iouThrs.tolist()):
                for overlap, number in options:
                    if overlap >= threshold and (number in crowds or number not in taken[row]):
                        taken[row].add(number)
                        matches[row, column], skipped[row, column] = number, ignored[number]
                        break
        scores = [each["score"] for each in detections]
        return {
            "dtScores": scores,
            "dtMatches": matches,
            "dtIgnore": skipped,
            "gtIgnore": np.array([*ignored.values()]),
        }
