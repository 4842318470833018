import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect.data.dataset import load_split
from detect.evaluation import METRICS, Detections, read_detections, score
from detect.structures.table import AnnotationTable, Texts
from tests.data.writers import as_detections
from tests.evaluation.cases import one_image, random_case

STATS = ("ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def plain_pycocotools(truth, found, ids):
    def rows(images, labels, boxes):
        return [
            {"image_id": ids[image], "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for image, label, (x1, y1, x2, y2) in zip(images, labels, boxes.tolist(), strict=True)
        ]

    known = COCO()
    known.dataset = {
        "info": {},
        "images": [{"id": each} for each in ids],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [
            row | {"id": number + 1, "area": truth.areas[number], "iscrowd": int(truth.crowd[number])}
            for number, row in enumerate(rows(truth.owners(), truth.labels, truth.boxes))
        ],
    }
    known.createIndex()
    results = [row | {"score": found.scores[i]} for i, row in enumerate(rows(found.images, found.labels, found.boxes))]
    evaluator = COCOeval(known, known.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [None if value < 0 else pytest.approx(value) for value in evaluator.stats[[0, 1, 2, 3, 4, 5, 8]]]


def at_most_100(truth):
    """More objects in an image would raise our detection limit past pycocotools'."""
    return truth.select_rows(np.arange(len(truth.boxes)) - truth.offsets[truth.owners()] < 100)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("most", [3, 25, 150])  # the last has more than 100 detections of a class in an image
def test_agrees_with_pycocotools(seed, most, capsys):
    ids = [100, 9, 20, 3, 1000, 0]  # Equal scores rank in this order, which is not the table's or the alphabet's.
    truth, found = random_case(seed, most=most, crowd=0.1)
    truth = at_most_100(truth)
    truth = replace(truth, names=Texts.of(map(str, ids)), integer_ids=True)
    scores = score(truth, found, "coco")
    assert capsys.readouterr().out == ""
    assert [scores.map, *(scores.extra[name] for name in (*STATS, "ar"))] == plain_pycocotools(truth, found, ids)


def test_a_difficult_box_is_ignored_but_is_no_crowd():
    boxes = [[0, 0, 100, 100], [150, 150, 190, 190]]
    assert score(*one_image(boxes, boxes, difficult=[1, 0]), "coco").map == 1
    assert score(*one_image(boxes, [[0, 0, 9, 9], boxes[1]], difficult=[1, 0]), "coco").map == 0.5
    assert score(*one_image(boxes, [[0, 0, 9, 9], boxes[1]], crowd=[1, 0]), "coco").map == 1


def test_thousands_of_objects_in_one_image():
    corners = np.stack(np.divmod(np.arange(3000), 60), axis=1) * 10
    boxes = np.hstack([corners, corners + 9])
    assert [score(*one_image(boxes, boxes), metric).map for metric in METRICS] == [1, 1, 1]


def test_memory_follows_the_boxes_and_not_images_times_classes():
    boxes, labels = [[[0, 0, 10, 10]]] * 300, np.arange(300)[:, None] * 10
    truth = AnnotationTable.from_boxes([str(n) for n in range(3000)], [(20, 20)] * 300, boxes, labels)
    tracemalloc.start()
    scores = score(truth, Detections(range(150), boxes[:150], np.ones(150), labels[:150, 0]), "coco")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.map == 0.5
    assert peak < 20e6  # pycocotools' table of precisions alone is 97 MB here


def test_reference(real_data):
    root = real_data / "reference/coco"
    truth = load_split(root, ["annotations.json"], open_images=False)
    scores = score(truth, read_detections(root / "detections.json", truth), "coco")
    assert np.round([scores.map, scores.extra["ap50"], scores.extra["ap75"]], 6).tolist() == [
        0.503647,
        0.696973,
        0.571667,
    ]
    assert [score(truth, as_detections(truth), metric).map for metric in METRICS] == [1, 1, 1]
