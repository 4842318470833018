"""Mean average precision of predictions that are held in memory, in torchmetrics' form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect.evaluation.results import Detections
from detect.evaluation.scoring import check_metric, score
from detect.structures.table import AnnotationTable

Entry = Mapping[str, Any]


class MeanAveragePrecision:
    """Collects predictions and targets batch by batch, and scores them as `detect eval` does.

    Args:
        metric: "coco", "voc07" or "voc12".
        max_detections: COCO's limit for each image and class. It grows to the most objects in one image.
    """

    def __init__(self, metric: str = "coco", max_detections: int = 100) -> None:
        check_metric(metric)
        self.metric, self.max_detections = metric, max_detections
        self.reset()

    def reset(self) -> None:
        """Forget every image so far."""
        self._predictions: list[dict[str, np.ndarray]] = []
        self._targets: list[dict[str, np.ndarray]] = []

    def update(self, predictions: Sequence[Entry], targets: Sequence[Entry]) -> None:
        """Add some images, as a dict for each. Values may be tensors on any device, arrays or lists.

        Args:
            predictions: `boxes` [D, 4] xyxy in pixels, `scores` [D] and `labels` [D], which are numbers or names.
            targets: `boxes` [M, 4] and `labels` [M]; and, if wanted, `iscrowd`, `difficult` and `area`, each [M].
        """
        if len(predictions) != len(targets):
            raise ValueError(f"There are predictions for {len(predictions)} images and targets for {len(targets)}.")
        found = [_columns(each, "prediction", ("scores",), ()) for each in predictions]
        truth = [_columns(each, "target", (), ("iscrowd", "difficult", "area")) for each in targets]
        self._predictions += found
        self._targets += truth

    def compute(self) -> dict[str, Any]:
        """The scores so far, in 0..1 and shaped as results.json: `map`, `ap50`, `ap75`, `per_class` and more."""
        labels = {label for each in self._targets + self._predictions for label in each["labels"].tolist()}
        classes = sorted(labels, key=lambda label: (isinstance(label, str), label))
        places = {label: place for place, label in enumerate(classes)}

        def indices(entry: dict[str, np.ndarray]) -> np.ndarray:
            return np.array([places[label] for label in entry["labels"].tolist()], np.int64)

        def joined(key: str) -> np.ndarray:
            return np.concatenate([[], *(each[key] for each in self._targets)])

        sizes = np.zeros((len(self._targets), 2))
        boxes = [each["boxes"] for each in self._targets]
        truth = AnnotationTable.from_boxes([*map(str, classes)], sizes, boxes, [*map(indices, self._targets)])
        truth = replace(
            truth,
            crowd=joined("iscrowd") != 0,
            difficult=joined("difficult") != 0,
            areas=np.where(joined("area") > 0, joined("area"), truth.areas),
            integer_ids=True,
        )
        parts = [
            Detections(np.full(len(each["scores"]), image), each["boxes"], each["scores"], indices(each))
            for image, each in enumerate(self._predictions)
        ]
        return score(truth, Detections.concatenate(parts), self.metric, self.max_detections).to_json()


def _columns(entry: Entry, what: str, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, np.ndarray]:
    """A checked copy of one image's values. An `optional` one that is not there is all zeros."""
    if missing := [key for key in ("boxes", "labels", *required) if key not in entry]:
        raise ValueError(f"A {what} has no {missing[0]!r}.")

    def listed(key: str) -> Any:
        return entry[key].tolist() if hasattr(entry[key], "tolist") else entry[key]

    # 1 and 1.0 are one class. Labels often come as floats, sliced from the same tensor as the boxes.
    labels = [int(label) if isinstance(label, float) and label.is_integer() else label for label in listed("labels")]
    columns = {"labels": np.array(labels, object)}
    for key in ("boxes", *required, *optional):
        shape = (len(labels), 4) if key == "boxes" else (len(labels),)
        values = np.array(listed(key), np.float64) if key in entry else np.zeros(shape)
        if values.shape != shape and (values.size or labels):
            raise ValueError(f"A {what} has {len(labels)} labels, so its {key} must be {list(shape)}.")
        if not np.isfinite(values).all():
            raise ValueError(f"A {what} has {key} that are NaN or infinite.")
        columns[key] = values.reshape(shape)
    if (columns["boxes"][:, 2:] < columns["boxes"][:, :2]).any():
        raise ValueError(f"A {what} has a box that ends before it begins. Boxes are xyxy, not a corner and a size.")
    return columns
