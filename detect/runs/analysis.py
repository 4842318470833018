"""analysis.json: all that the report needs of the validation data, so that the page can be made without it."""

import base64
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from detect.errors import DetectError
from detect.evaluation.matching import match
from detect.evaluation.results import Detections
from detect.runs.mistakes import FALSE_KINDS, Mistakes, find_mistakes
from detect.structures.table import AnnotationTable
from detect.utils.files import write_atomic
from detect.utils.images import read_reduced
from detect.utils.overwriting import ANALYSIS
from detect.utils.pixels import PixelRange

VERSION = 1
RECALLS = np.linspace(0, 1, 51)

# These keep the file's size independent of the number of images.
WORST_IMAGES = 12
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


class Box(BaseModel):
    corners: tuple[float, float, float, float]
    name: str
    fate: str  # "hit", "ignored", or what went wrong
    score: float | None = None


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
        x1, y1, x2, y2 = (round(float(value), 1) for value in corners)
        return Box(corners=(x1, y1, x2, y2), name=truth.classes[label], fate=str(fate), score=score)

    def mistakes_first(rows: np.ndarray, fates: np.ndarray) -> np.ndarray:
        return rows[np.argsort(np.isin(fates[rows], ("hit", "ignored")), kind="stable")][:BOXES_SHOWN]

    worst = []
    for index in np.argsort(-(false + unfound), kind="stable")[:WORST_IMAGES].tolist():
        if false[index] + unfound[index]:
            objects = mistakes_first(np.arange(*truth.offsets[index : index + 2]), fates)
            detections = mistakes_first(np.flatnonzero(kept.images == index), mistakes.kinds)
            worst.append(
                WorstImage(
                    name=truth.path(index).name.encode(errors="backslashreplace").decode(),
                    size=truth.sizes[index].clip(min=1).tolist(),
                    jpeg=_thumbnail(truth, index, pixel_range),
                    false=int(false[index]),
                    unfound=int(unfound[index]),
                    truth=[box(truth.boxes[row], truth.labels[row], fates[row]) for row in objects],
                    found=[
                        box(kept.boxes[row], kept.labels[row], mistakes.kinds[row], round(float(kept.scores[row]), 3))
                        for row in detections
                    ],
                )
            )
    return worst


def _thumbnail(truth: AnnotationTable, index: int, pixel_range: PixelRange) -> str:
    try:
        pixels, _ = read_reduced(truth.image(index), (THUMBNAIL_SIDE, THUMBNAIL_SIDE), pixel_range)
    except DetectError:
        return ""  # it was scored a moment ago; a run must not fail at its very end for want of a picture
    image = Image.fromarray(pixels)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=75)
    return base64.b64encode(buffer.getvalue()).decode()
