"""Cutting a large image into overlapping tiles, and merging what is found in them and in the whole."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np

from detect.structures.detections import Detections

OVERLAP = 0.25  # the least share of a tile that its neighbour also sees
EDGE = 0.02  # a box that ends within this share of a tile from its edge counts as cut by it
SAME_IOU = 0.5
SAME_IOU_ANY_CLASS = 0.8  # two views may name one object differently


def tile_windows(size: tuple[int, int], tile: tuple[int, int]) -> np.ndarray:
    """int [V, 4] xyxy views of an image of (width, height) `size`: the whole, then any tiles, row by row."""
    spans = []
    for side, length in zip(size, tile, strict=True):
        spare = max(side - length, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (length * (1 - OVERLAP))) + 1).round().astype(int)
        spans.append([(start, min(start + length, side)) for start in starts])
    tiles = [(left, top, right, bottom) for (top, bottom), (left, right) in product(spans[1], spans[0])]
    return np.array([(0, 0, *size), *(tiles if len(tiles) > 1 else [])])


def merge_tiles(windows: np.ndarray, parts: Sequence[Detections]) -> Detections:
    """One box for each object, best first, from the detections in each of `tile_windows`, in that view's own pixels.

    Plain NMS leaves doubles, since a piece of an object overlaps the whole of it too little. Here two views' boxes are
    compared only where both views can see.
    """
    if len(parts) == 1:
        return parts[0]
    views = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    boxes, scores, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    seen = windows[views].astype(np.float32)
    boxes += np.tile(seen[:, :2], 2)
    tile = windows[1, 2:] - windows[1, :2]

    cuts = (np.abs(boxes - seen) <= np.tile(tile * EDGE, 2)) & (seen != windows[0])  # [N, 4], by side
    small = boxes[:, 2:] - boxes[:, :2] < tile * (OVERLAP - 2 * EDGE)  # [N, 2], by axis
    # What fits in the overlap is seen better elsewhere: whole in the next tile, and larger than in the whole image.
    useful = ~np.where(views == 0, small.all(1), (cuts & np.tile(small, 2)).any(1))
    cut = cuts.any(1)
    whole = np.flatnonzero(useful & ~cut)
    # Pieces come last, tile by tile, so that each meets the neighbour that it continues.
    order = [*whole[np.argsort(-scores[whole], kind="stable")], *np.flatnonzero(useful & cut)]

    kept: list[int] = []
    nearby: defaultdict[tuple[int, int], set[int]] = defaultdict(set)  # keeps the work linear in the image's area
    for new in order:
        others = np.array(sorted(set().union(*(nearby[cell] for cell in _cells(boxes[new], tile)))), int)
        others = others[views[others] != views[new]]
        overlaps = _shared_iou(boxes[others], boxes[new], _intersect(seen[others], seen[new]))
        alike = labels[others] == labels[new]
        same = overlaps > np.where(alike | cut[new], SAME_IOU, SAME_IOU_ANY_CLASS)  # a piece's class says little
        if not same.any():
            kept.append(old := new)
        else:
            old = others[np.argmax(same * (overlaps + alike))]
            if cut[old] and scores[new] > scores[old]:
                scores[old], labels[old] = scores[new], labels[new]
            if cut[old] or (_intersect(boxes[new], seen[old]) != boxes[new]).any():  # the new view saw more of it
                boxes[old], seen[old] = _span(boxes[old], boxes[new]), _span(seen[old], seen[new])
        for cell in _cells(boxes[old], tile):
            nearby[cell].add(old)
    best = np.array(kept, int)[np.argsort(-scores[kept], kind="stable")]
    return Detections(boxes, scores, labels).select(best)


def _cells(box: np.ndarray, tile: np.ndarray) -> list[tuple[int, int]]:
    (left, top), (right, bottom) = (box.reshape(2, 2) // tile).astype(int).tolist()
    return list(product(range(left, right + 1), range(top, bottom + 1)))


def _intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def _span(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:])])


def _shared_iou(boxes: np.ndarray, box: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """[K] the IoU of [K, 4] `boxes` with `box`, each within its own of [K, 4] `regions`."""
    a, b = _intersect(boxes, regions), _intersect(box, regions)
    first, second, both = ((each[:, 2:] - each[:, :2]).clip(min=0).prod(1) for each in (a, b, _intersect(a, b)))
    return both / np.maximum(first + second - both, 1e-9)
