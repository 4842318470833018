"""What a reader hands over, and how it becomes a table: sizes from the images, boxes in upright 0-based pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detect.data.limits import MAX_BOXES_PER_IMAGE, MAX_COORDINATE
from detect.data.problems import Findings
from detect.data.table import AnnotationTable, Texts, large_enough, offsets_of
from detect.data.tree import stem_of
from detect.errors import DetectError
from detect.images import read_header

_EDGE_TOLERANCE = 0.05  # Pixels: rounding in a file is no flaw.


@dataclass
class Labels:
    """One source as its files have it: N images and M boxes, both in any order."""

    names: list[str]
    paths: list[str]
    origins: list[str]  # [N] the file to name when an image's boxes are flawed
    sizes: np.ndarray  # [N, 2] as declared, or 0
    owners: np.ndarray  # [M] the image of each box
    boxes: np.ndarray  # float64 [M, 4] xyxy in `units`
    units: Literal["pixels", "voc", "fractions"]
    classes: Sequence[str]  # as spelled, repeats allowed
    labels: np.ndarray  # [M] into `classes`
    difficult: np.ndarray | None = None
    crowd: np.ndarray | None = None
    areas: np.ndarray | None = None  # [M], NaN where not given
    category_ids: tuple[int | str | None, ...] = ()
    integer_ids: bool = False


def to_table(source: Labels, findings: Findings, open_images: bool) -> AnnotationTable:
    """Convert and check a source. Images are put in order of their stems, which is the same in every format."""
    owners = source.owners

    def count(kind: str, images: np.ndarray) -> None:
        findings.count(kind, (source.origins[index] for index in images.tolist()))

    counts = np.bincount(owners, minlength=len(source.paths))
    for index in np.flatnonzero(counts > MAX_BOXES_PER_IMAGE):
        findings.fault(
            f"{source.origins[index]}: {counts[index]:,} boxes in one image, over the limit of {MAX_BOXES_PER_IMAGE:,}."
        )
    sane = np.abs(source.boxes) <= MAX_COORDINATE
    for index in np.unique(owners[np.nonzero(~sane)[0]]):
        findings.fault(f"{source.origins[index]}: a coordinate is not a number, or is over {MAX_COORDINATE:,.0f}.")
    written = np.where(sane, source.boxes, 0)
    count("swapped_corners", owners[(written[:, 0] > written[:, 2]) | (written[:, 1] > written[:, 3])])
    boxes = _ordered(written)
    if source.units == "voc":
        boxes[:, :2] -= 1

    sizes = source.sizes
    if open_images or source.units == "fractions":
        stored, orientations = _read_headers(source.paths, findings)
        sizes = np.where(orientations[:, None] > 4, stored[:, ::-1], stored)
        as_stored, as_upright = (source.sizes == stored).all(axis=1), (source.sizes == sizes).all(axis=1)
        turned = as_stored & ~as_upright
        count("turned_labels", np.flatnonzero(turned))
        count("uncertain_rotation", np.flatnonzero((orientations > 1) & (as_stored == as_upright)))
        count("size_mismatch", np.flatnonzero((source.sizes > 0).all(axis=1) & ~as_stored & ~as_upright))
        rows = turned[owners]
        boxes[rows] = _turned(boxes[rows], orientations[owners[rows]], sizes[owners[rows]])
    if source.units == "fractions":
        boxes = _to_pixels(boxes, np.tile(sizes, 2)[owners])

    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    if source.areas is not None:
        areas = np.where(source.areas > 0, source.areas, areas)
    keys = [f"{stem_of(path)}\0{name}" for path, name in zip(source.paths, source.names, strict=True)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    rows = np.argsort(np.argsort(order)[owners], kind="stable")
    unset = np.zeros(len(rows), bool)
    table = AnnotationTable(
        classes=tuple(source.classes),
        names=Texts.of(source.names[index] for index in order),
        paths=Texts.of(source.paths[index] for index in order),
        sizes=sizes[order],
        offsets=offsets_of(counts[order]),
        boxes=boxes.astype(np.float32)[rows],
        labels=source.labels[rows],
        difficult=unset if source.difficult is None else source.difficult[rows],
        crowd=unset if source.crowd is None else source.crowd[rows],
        areas=areas[rows],
        remainders=(boxes - boxes.astype(np.float32)).astype(np.float32)[rows],
        category_ids=source.category_ids,
        integer_ids=source.integer_ids,
    )
    for kind, flawed in _flawed_boxes(table).items():
        count(kind, owners[rows[flawed]])
    return table


def _ordered(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])


def _read_headers(paths: list[str], findings: Findings) -> tuple[np.ndarray, np.ndarray]:
    headers = np.ones((len(paths), 3), np.int64)
    for index, path in enumerate(paths):
        try:
            headers[index] = read_header(path)
        except DetectError as error:
            findings.fault(str(error))
    return headers[:, :2], headers[:, 2]


def _turned(boxes: np.ndarray, orientations: np.ndarray, upright_sizes: np.ndarray) -> np.ndarray:
    """Boxes drawn on stored pixels -> upright. EXIF's 5 to 8 are each a transposition and up to two flips."""
    flips = np.stack([np.isin(orientations, (6, 7)), np.isin(orientations, (7, 8))], axis=1)
    boxes = boxes[:, [1, 0, 3, 2]]
    return _ordered(np.where(np.tile(flips, 2), np.tile(upright_sizes, 2) - boxes, boxes))


def _to_pixels(fractions: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Scale up, and undo the rounding to six decimals where a corner was on a whole pixel."""
    pixels = fractions * sides
    whole = pixels.round()
    return np.where(np.abs(pixels - whole) <= 1e-6 * sides, whole, pixels)


def _flawed_boxes(table: AnnotationTable) -> dict[str, np.ndarray]:
    """What `for_training` will change, as masks over the rows."""
    clipped = table.clipped_boxes()
    kept = large_enough(clipped)
    moved = (np.abs(clipped - table.boxes) > _EDGE_TOLERANCE).any(axis=1)
    outside = moved & ((clipped[:, 0] == clipped[:, 2]) | (clipped[:, 1] == clipped[:, 3]))
    return {"past_edge": moved & kept, "outside_box": outside, "tiny_box": ~kept & ~outside}
