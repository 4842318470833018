"""analysis.json: all that the report needs of the validation data, so that the page can be made without it."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from detect.errors import DetectError
from detect.evaluation.matching import match
from detect.evaluation.results import Detections
from detect.runs.closeups import Box, Closeup, closeup, file_name, make_box, picture
from detect.runs.mistakes import FALSE_KINDS, KINDS, Mistakes, find_mistakes
from detect.structures.table import AnnotationTable
from detect.utils.files import write_atomic
from detect.utils.overwriting import ANALYSIS
from detect.utils.pixels import PixelRange

VERSION = 1
RECALLS = np.linspace(0, 1, 51)

# These keep the file's size independent of the number of images.
WORST_IMAGES = 12
CLOSEUPS = 8  # of each kind of mistake
THUMBNAIL_SIDE = 320
BOXES_SHOWN = 100
CONFUSED_CLASSES = 30

_FALLBACK_THRESHOLD = 0.5  # for a model with no hit at all, which has no best one


class ClassFigures(BaseModel):
    name: str
    objects: int
    hits: int
    mistakes: dict[str, int]  # by kind
    precisions: list[float]  # the best at or past each of RECALLS; empty if the class has no objects


class Confusion(BaseModel):
    names: list[str]
    has_others: bool  # whether the classes that are not named share a row and a column after them
    counts: list[list[int]]  # [true][predicted]; the last row and column stand for nothing


class WorstImage(BaseModel):
    name: str
    size: tuple[int, int]
    jpeg: str  # base64; empty if the image could not be read
    false: int
    unfound: int
    truth: list[Box]
    found: list[Box]


class Analysis(BaseModel):
    version: int
    images: int
    score_threshold: float
    classes: list[ClassFigures]
    confusion: Confusion
    worst: list[WorstImage]
    galleries: dict[str, list[Closeup]] = {}  # by kind of mistake; the earliest releases wrote none


def write_analysis(
    folder: Path,
    truth: AnnotationTable,
    found: Detections,
    score_threshold: float | None,
    pixel_range: PixelRange = "per_image",
) -> None:
    """Store what became of `found`. Curves use all of it, and everything else what is over `score_threshold`."""
    threshold = _FALLBACK_THRESHOLD if score_threshold is None else score_threshold
    kept = found.select(found.scores > threshold)
    mistakes = find_mistakes(truth, kept)
    analysis = Analysis(
        version=VERSION,
        images=len(truth),
        score_threshold=threshold,
        classes=_class_figures(truth, found, kept, mistakes),
        confusion=_confusion(truth.classes, mistakes.pairs),
        worst=_worst_images(truth, kept, mistakes, pixel_range),
        galleries={kind: _gallery(kind, truth, kept, mistakes, pixel_range) for kind in KINDS},
    )
    write_atomic(folder / ANALYSIS, json.dumps(analysis.model_dump(), separators=(",", ":")))


def read_analysis(folder: Path) -> Analysis | None:
    """The run's analysis, or None if it has none. Raises ValueError if the file is damaged."""
    path = folder / ANALYSIS
    if not path.exists():
        return None
    stored = json.loads(path.read_bytes())
    if isinstance(stored, dict) and stored.get("version", VERSION) != VERSION:
        raise DetectError(f"{path} has format version {stored['version']}, and this release reads {VERSION}.")
    return Analysis.model_validate(stored)


def _class_figures(
    truth: AnnotationTable, found: Detections, kept: Detections, mistakes: Mistakes
) -> list[ClassFigures]:
    matches = match(truth, found)
    labels = {kind: kept.labels[mistakes.kinds == kind] for kind in ("hit", *FALSE_KINDS)}
    labels["missed"] = truth.labels[mistakes.missed]
    counts = {kind: np.bincount(each, minlength=len(truth.classes)).tolist() for kind, each in labels.items()}
    hits, figures = counts.pop("hit"), []
    for label, (name, objects) in enumerate(zip(truth.classes, matches.positives.tolist(), strict=True)):
        _, precision, recall = matches.curve(label)
        envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        curve = envelope[np.searchsorted(recall, RECALLS - 1e-9)].round(3).tolist() if objects else []
        kinds = {kind: each[label] for kind, each in counts.items()}
        figures.append(ClassFigures(name=name, objects=objects, hits=hits[label], mistakes=kinds, precisions=curve))
    return figures


def _confusion(classes: tuple[str, ...], pairs: np.ndarray) -> Confusion:
    """The classes with the most mistakes get a row and a column each."""
    mistakes = np.bincount(pairs[pairs[:, 0] != pairs[:, 1]].ravel(), minlength=len(classes) + 1)[:-1]
    named = np.sort(np.argsort(-mistakes, kind="stable")[:CONFUSED_CLASSES])
    has_others = len(named) < len(classes)
    side = len(named) + has_others + 1
    places = np.full(len(classes) + 1, len(named))
    places[named], places[-1] = np.arange(len(named)), side - 1
    counts = np.bincount(places[pairs] @ (side, 1), minlength=side * side).reshape(side, side)
    return Confusion(names=[classes[label] for label in named], has_others=has_others, counts=counts.tolist())


def _worst_images(
    truth: AnnotationTable, kept: Detections, mistakes: Mistakes, pixel_range: PixelRange
) -> list[WorstImage]:
    false = np.bincount(kept.images[np.isin(mistakes.kinds, FALSE_KINDS)], minlength=len(truth))
    unfound = np.bincount(truth.owners()[mistakes.unfound], minlength=len(truth))
    fates = np.select([mistakes.unfound, truth.difficult | truth.crowd], ["not found", "ignored"], "hit")

    def box(corners: np.ndarray, label: int, fate: str, score: float | None = None) -> Box:
        return make_box(corners, truth.classes[label], fate, score)

    def mistakes_first(rows: np.ndarray, fates: np.ndarray) -> np.ndarray:
        return rows[np.argsort(np.isin(fates[rows], ("hit", "ignored")), kind="stable")][:BOXES_SHOWN]

    worst = []
    for index in np.argsort(-(false + unfound), kind="stable")[:WORST_IMAGES].tolist():
        if false[index] + unfound[index]:
            objects = mistakes_first(np.arange(*truth.offsets[index : index + 2]), fates)
            detections = mistakes_first(np.flatnonzero(kept.images == index), mistakes.kinds)
            size = truth.sizes[index].clip(min=1).tolist()
            worst.append(
                WorstImage(
                    name=file_name(truth, index),
                    size=size,
                    jpeg=picture(truth, index, (0, 0, *size), THUMBNAIL_SIDE, pixel_range),
                    false=int(false[index]),
                    unfound=int(unfound[index]),
                    truth=[box(truth.boxes[row], truth.labels[row], fates[row]) for row in objects],
                    found=[
                        box(kept.boxes[row], kept.labels[row], mistakes.kinds[row], kept.scores[row])
                        for row in detections
                    ],
                )
            )
    return worst


def _gallery(
    kind: str, truth: AnnotationTable, kept: Detections, mistakes: Mistakes, pixel_range: PixelRange
) -> list[Closeup]:
    """The surest false detections of a `kind`; or missed objects from all over the images."""

    def label(row: int) -> Box | None:
        return make_box(truth.boxes[row], truth.classes[truth.labels[row]], "hit") if row >= 0 else None

    if kind == "missed":
        rows = np.random.default_rng(0).permutation(np.flatnonzero(mistakes.missed))[:CLOSEUPS]
        return [closeup(truth, truth.owners()[row], label(row), None, pixel_range) for row in rows]
    places, closeups = np.flatnonzero(mistakes.kinds == kind), []
    for at in places[np.argsort(-kept.scores[places], kind="stable")][:CLOSEUPS]:
        box = make_box(kept.boxes[at], truth.classes[kept.labels[at]], kind, kept.scores[at])
        closeups.append(closeup(truth, kept.images[at], label(mistakes.rows[at]), box, pixel_range))
    return closeups
