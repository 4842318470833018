"""How well anchors suit a data set's boxes, and fitting them where they do not."""

from collections.abc import Callable

import numpy as np

from detect.config.schema import AnchorConfig
from detect.structures.anchor_shapes import Shapes
from detect.structures.table import AnnotationTable

GOOD_REACH = 0.9
MIN_GAIN = 0.05  # less is not worth leaving the proven defaults for
_SAMPLE = 3000  # boxes enough to fit a handful of numbers


def object_shapes(table: AnnotationTable, resized: Callable[[tuple[int, int]], tuple[int, int]]) -> np.ndarray:
    """The [M, 2] widths and heights of a training table's objects, once each image has its `resized` size."""
    sizes, which = np.unique(table.sizes, axis=0, return_inverse=True)
    scales = np.array([resized((width, height)) for width, height in sizes.tolist()]).reshape(-1, 2) / sizes
    per_box = np.repeat(scales[which.ravel()], np.diff(table.offsets), axis=0)
    return ((table.boxes[:, 2:] - table.boxes[:, :2]) * per_box)[~table.crowd].astype(np.float32)


def reach(objects: np.ndarray, anchors: Shapes, iou: float = 0.5) -> float:
    """The share of [M, 2] `objects` that some anchor, centred on them, overlaps by `iou` or more."""
    return float(np.mean(_best_iou(objects, anchors, miss=0.0) >= iou)) if len(objects) else 1.0


def better_anchors(
    objects: np.ndarray, anchors: AnchorConfig, size: tuple[int, int], iou: float
) -> AnchorConfig | None:
    """Fitted anchors, if `anchors` reach too few of the [M, 2] `objects` and fitting clearly helps."""
    before = reach(objects, anchors.shapes(size), iou)
    if before >= GOOD_REACH:
        return None
    fitted = fit_anchors(objects, anchors, size)
    return fitted if reach(objects, fitted.shapes(size), iou) >= before + MIN_GAIN else None


def fit_anchors(objects: np.ndarray, anchors: AnchorConfig, size: tuple[int, int]) -> AnchorConfig:
    """Anchors of the same kind and number, with sizes and ratios that suit the [M, 2] `objects`.

    A coordinate search, in logarithms, over the ratios and the two ends of the ladder of sizes.
    """
    start = anchors.in_pixels(size)
    objects = objects[:: len(objects) // _SAMPLE + 1]
    rungs = np.linspace(0, 1, len(start.sizes))

    def build(point: np.ndarray) -> AnchorConfig:
        sizes = np.sort(start.sizes * np.exp(point[0] * (1 - rungs) + point[1] * rungs))
        ratios = np.exp(point[2:])
        return start.model_copy(update={"sizes": _tidy(sizes), "ratios": _tidy(ratios)})

    def quality(point: np.ndarray) -> float:
        # An object lies on average a quarter of a cell from the nearest anchor. Counting that keeps small anchors
        # off coarse levels, and the second term puts reaching every object before suiting most of them well.
        shapes = build(point).shapes(size)
        return float(np.mean(_best_iou(objects, shapes, miss=0.25) + 3 * _best_iou(objects, shapes, 0).clip(max=0.6)))

    shares = (np.argsort(np.argsort(start.ratios)) + 0.5) / len(start.ratios)
    best = np.array([0.0, 0.0, *np.quantile(np.log(objects[:, 1] / objects[:, 0]), shares)])
    best_quality = quality(best)
    for step in (1.0, 1.0, 0.5, 0.5, 0.25, 0.25, 0.1, 0.1):
        for move in np.concatenate([np.eye(len(best)), -np.eye(len(best))]) * step:
            if (trial := quality(best + move)) > best_quality + 1e-4:
                best, best_quality = best + move, trial
    return build(best)


def _tidy(values: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in values]


def _best_iou(objects: np.ndarray, anchors: Shapes, miss: float) -> np.ndarray:
    """Each object's [M] best IoU with an anchor whose centre is `miss` cells away on both axes."""
    widths, heights = np.ascontiguousarray(objects.T)
    areas, best = widths * heights, np.zeros(len(objects), np.float32)
    for level, shapes in enumerate(anchors):
        gap = miss * 8 * 2**level
        for width, height in shapes:
            across = np.minimum(np.minimum(widths, width), (widths + width) / 2 - gap).clip(0)
            down = np.minimum(np.minimum(heights, height), (heights + height) / 2 - gap).clip(0)
            overlap = across * down
            np.maximum(best, overlap / (areas + width * height - overlap), out=best)
    return best
