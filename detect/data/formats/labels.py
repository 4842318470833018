"""What a reader hands over, and how it becomes a table: sizes from the images, boxes in upright 0-based pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detect.data.problems import Findings
from detect.errors import DetectError
from detect.structures.table import DECIMALS, AnnotationTable, Texts, large_enough, offsets_of
from detect.utils.images import read_header
from detect.utils.limits import MAX_BOXES_PER_IMAGE, MAX_COORDINATE
from detect.utils.paths import stem_of

_EDGE_TOLERANCE = 0.05  # Pixels: rounding in a file is no flaw.
_FIT_TOLERANCE = 1.02  # A box drawn by hand may run a little past the edge.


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
    angles: np.ndarray | None = None  # [M] degrees by which each box is rotated about its centre
    category_ids: tuple[int | str | None, ...] = ()
    integer_ids: bool = False
    always_upright: bool = False  # whether the tool is known to write upright boxes, whatever size it declares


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
    if source.angles is not None and len(rotated := np.flatnonzero(source.angles % 180)):
        count("rotated_box", owners[rotated])
        boxes[rotated] = _extents(boxes[rotated], source.angles[rotated])

    sizes, readable = source.sizes, np.ones(len(source.paths), bool)
    if open_images or source.units == "fractions":
        stored, orientations, readable = _read_headers(source.paths, findings)
        sizes = np.where(orientations[:, None] > 4, stored[:, ::-1], stored)
        as_stored, as_upright = (source.sizes == stored).all(axis=1), (source.sizes == sizes).all(axis=1)
        turned = _labelled_as_stored(source, boxes, as_stored & ~as_upright)
        count("turned_labels", np.flatnonzero(turned))
        count("uncertain_rotation", np.flatnonzero((orientations > 1) & (as_stored == as_upright)))
        count("size_mismatch", np.flatnonzero((source.sizes > 0).all(axis=1) & readable & ~as_stored & ~as_upright))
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
        listed_classes=tuple(source.classes) if source.units == "fractions" else (),
    )
    flaws = _flawed_boxes(table)
    for kind, flawed in flaws.items():
        count(kind, owners[rows[flawed & readable[owners[rows]]]])
    if source.units == "fractions":  # YOLO's own tools score a repeated row once. VOC's and COCO's do not.
        table = table.select_rows(~flaws["repeated_box"])
    return table if readable.all() else table.select(readable[order])


def _ordered(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])


def _extents(boxes: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """The upright [K, 4] boxes that hold `boxes` once each is rotated about its centre."""
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    angles = np.radians(degrees)[:, None]
    halves = np.abs(np.cos(angles)) * halves + np.abs(np.sin(angles)) * halves[:, ::-1]
    return np.hstack([centres - halves, centres + halves]).round(DECIMALS)


def _read_headers(paths: list[str], findings: Findings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The [N, 2] stored sizes, the [N] EXIF orientations, and an [N] mask of the images that could be opened."""
    headers, readable = np.ones((len(paths), 3), np.int64), np.ones(len(paths), bool)
    for index, path in enumerate(paths):
        try:
            headers[index] = read_header(path)
        except DetectError as error:
            findings.unreadable(path, str(error))
            readable[index] = False
    return headers[:, :2], headers[:, 2], readable


def _labelled_as_stored(source: Labels, boxes: np.ndarray, declared_as_stored: np.ndarray) -> np.ndarray:
    """[N] which of the sideways photos that declare their stored size also have their boxes drawn on stored pixels.

    Some tools declare that size but show the photo upright. Boxes that fit only one way give them away, and one tool
    wrote the whole source, so they also speak for the photos whose boxes fit both ways.
    """
    if source.always_upright or not declared_as_stored.any():
        return np.zeros_like(declared_as_stored)

    def overflows(sizes: np.ndarray) -> np.ndarray:
        past_edge = (boxes[:, 2:] > _FIT_TOLERANCE * sizes[source.owners]).any(axis=1)
        return declared_as_stored & (np.bincount(source.owners[past_edge], minlength=len(sizes)) > 0)

    past_stored, past_upright = overflows(source.sizes), overflows(source.sizes[:, ::-1])
    only_upright, only_stored = past_stored & ~past_upright, past_upright & ~past_stored
    return only_stored if only_upright.sum() > only_stored.sum() else declared_as_stored & ~only_upright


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
    return {
        "past_edge": moved & kept,
        "outside_box": outside,
        "tiny_box": ~kept & ~outside,
        "repeated_box": table.repeats(),
    }
