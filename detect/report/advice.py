"""Two or three sentences, from a run's own numbers, on what would most help its model."""

import numpy as np

from detect.report.tally import Tally
from detect.runs.analysis import Analysis
from detect.runs.reading import Run
from detect.utils.text import counted

FEW_OBJECTS = 100  # Under this many, chance moves a score by several points.
CLEARLY_WEAKER = 0.1  # AP under the mean
OVERFITTED = 1.3  # the validation loss over the training loss

_REMEDIES = {
    "missed": (
        "missed objects",
        "label more like those shown below, or raise data.image_size if they are small",
    ),
    "background": ("detections where nothing is labelled", "run detect audit, since some may be unlabelled objects"),
    "poor box": ("poorly placed boxes", "run detect audit to find loose labels, then train for longer"),
    "wrong class": ("wrong classes", "check those labels, or merge classes that look alike with data.rename"),
    "duplicate": ("second boxes on one object", "lower eval.nms_iou"),
}


def advise(run: Run) -> list[str]:
    """The commonest mistake, then the weakest class, then what limits the run. An unfinished one gets none."""
    if run.results is None or run.analysis is None:
        return []
    total = Tally.of(run.analysis.classes)
    sentences = [_on_mistakes(total, run.analysis), _on_classes(run.results.per_class), _on_limits(run, total)]
    return [sentence for sentence in sentences if sentence]


def _on_mistakes(total: Tally, analysis: Analysis) -> str:
    kind, count = max(total.mistakes.items(), key=lambda item: item[1])
    if not count:
        return "The model makes no mistake on the validation images: try it on harder photos."
    what, remedy = _REMEDIES[kind]
    if kind == "wrong class":
        names = analysis.confusion.names
        counts = np.array(analysis.confusion.counts)[: len(names), : len(names)] * (1 - np.eye(len(names)))
        true, predicted = np.unravel_index(counts.argmax(), counts.shape)
        what += f", most often “{names[true]}” taken for “{names[predicted]}”" if counts.any() else ""
    return f"The commonest mistakes, {count:,} of {sum(total.mistakes.values()):,}, are {what}: {remedy}."


def _on_classes(per_class: dict[str, float | None]) -> str | None:
    known = {name: ap for name, ap in per_class.items() if ap is not None}
    if not known:
        return None
    name, mean = min(known, key=known.__getitem__), np.mean(list(known.values()))
    if known[name] > mean - CLEARLY_WEAKER:
        return None
    figures = f"its AP is {100 * known[name]:.0f}, and the mean is {100 * mean:.0f}"
    return f"The class that most needs more examples is “{name}”: {figures}."


def _on_limits(run: Run, total: Tally) -> str | None:
    if total.objects < FEW_OBJECTS:
        return f"With only {counted(total.objects, 'object')} to score, these figures are rough: label more photos."
    losses = run.history[-1].losses if run.history else {}
    trained, validated = losses.get("class_loss"), losses.get("val_class_loss")
    if not trained or not validated:
        return None
    ratio = f"Its classification loss on new photos is {validated / trained:.1f} times that in training"
    if validated > OVERFITTED * trained:
        return f"{ratio}, so more photos should help more than more epochs."
    return f"{ratio}, so longer training or a larger model should still help."
