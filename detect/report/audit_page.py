"""audit.html: the likeliest label errors as zoomed crops, each label beside what speaks against it."""

from collections import Counter
from pathlib import Path

from detect.evaluation.suspects import Suspects
from detect.loading.inputs import in_batches
from detect.report.rendering import template
from detect.runs.closeups import Closeup, closeup, make_box
from detect.structures.table import AnnotationTable
from detect.utils.files import write_atomic
from detect.utils.pixels import PixelRange
from detect.utils.text import printable

MOST_SHOWN = 300


def write_audit_page(out: Path, title: str, truth: AnnotationTable, suspects: Suspects, pixels: PixelRange) -> None:
    def show(index: int) -> Closeup:
        row, other_name = suspects.rows[index], truth.classes[suspects.other_labels[index]]
        label = make_box(truth.boxes[row], truth.classes[truth.labels[row]], "hit") if row >= 0 else None
        other = make_box(suspects.other_boxes[index], other_name, suspects.kinds[index])
        return closeup(truth, suspects.images[index], label, other, pixels)

    closeups = [each for batch in in_batches(show, range(min(len(suspects), MOST_SHOWN)), 8) for each in batch]
    page = template("audit.html").render(
        title=printable(title),
        shown=list(zip(closeups, suspects.scores.tolist(), strict=False)),
        kinds=Counter(suspects.kinds[:MOST_SHOWN].tolist()),
        suspects=len(suspects),
        labels=len(truth.boxes),
    )
    write_atomic(out, page)
