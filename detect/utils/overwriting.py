"""The one guard on every output: it may replace an earlier output of its own kind, and nothing else."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from detect.errors import DetectError
from detect.utils.folders import recorded_outputs

CONFIG, METRICS, LAST, BEST, RESULTS = "config.yaml", "metrics.jsonl", "last.pt", "best.pt", "results.json"
ANALYSIS, REPORT, PROBLEMS, SPLIT = "analysis.json", "report.html", "problems.json", "split"
RUN_FILES = (CONFIG, METRICS, LAST, BEST, RESULTS, ANALYSIS, REPORT, PROBLEMS, SPLIT)

_SNIFFED_BYTES = 2**22


class OutputKind(NamedTuple):
    """`pattern` matches the start of such a file as detect writes it. With None, its folder's manifest must list it."""

    name: str
    pattern: bytes | None

    def is_in(self, path: Path) -> bool:
        """Whether `path` is a file of this kind that detect wrote."""
        if not path.is_file():
            return False
        if self.pattern is None:
            return path.name in recorded_outputs(path.parent)
        with path.open("rb") as file:
            return re.match(self.pattern, file.read(_SNIFFED_BYTES), re.DOTALL) is not None


SCORES = OutputKind("file of scores", rb'(?!.*\n  "train_minutes":)\{\n  "metric": "\w+",\n  "map": ')
FINDINGS = OutputKind("result of `detect check`", rb'\{\n  "classes": \[.*\n  "formats": \[')
PROBLEM_LIST = OutputKind("list of problems", rb'\[\]\n$|\[\n  \{\n    "kind": "\w+",\n    "message": ')
PREDICTIONS = OutputKind("result of `detect predict`", rb'\[\r?\n\{"file": [^\n]*"detections": ')
COCO_RESULTS = OutputKind(
    "result of --save-detections",
    rb'\[\]$|\[\{"image_id":[^{]*,"category_id":[^{]*,"bbox":[^{]*,"score":[^{,]*,"category_name":"',
)
COMP4_FILE = OutputKind("result of --save-detections", None)
REPORT_PAGE = OutputKind("report", rb"\s*<!doctype html>.{0,4000}: detect report</title>")
AUDIT_PAGE = OutputKind("audit", rb"\s*<!doctype html>.{0,4000}: detect audit</title>")
SUSPECT_LIST = OutputKind("result of `detect audit`", rb'\{\n  "suspects": \[')
SUSPECT_TABLE = OutputKind("untouched table of suspects", None)  # People add their own notes to a table.
COUNTS = OutputKind("untouched table of counts", None)
ONNX_MODEL = OutputKind("export", rb"\x08.\x12\x06detect\x1a")
RUN_CONFIG = OutputKind("run's config", rb"(?=.*\ndevice: )(?=.*\naugment:)(?=.*\nanchors:)(?=.*\nmatcher:)")


def guard_output(path: Path, kind: OutputKind, inputs: Iterable[str | Path] = ()) -> None:
    """Raise DetectError unless writing a `kind` to `path` loses nothing. Links are followed."""
    real = Path(os.path.realpath(path))
    if kind is not REPORT_PAGE and real.name in RUN_FILES and holds_run(real.parent):
        raise DetectError(f"{path} belongs to the run in {real.parent}. Name another file.")
    if not os.path.lexists(path):
        return
    if real.is_dir() or (real.exists() and any(Path(each).exists() and real.samefile(each) for each in inputs)):
        raise DetectError(f"{path} is a folder or one of the inputs, which are never replaced. Name another file.")
    if not kind.is_in(real):
        raise DetectError(
            f"{path} is there already and is no earlier {kind.name}, so it is not replaced. Name another."
        )


def holds_run(folder: Path) -> bool:
    """Whether a run has begun in `folder`."""
    return (folder / METRICS).exists() or (folder / LAST).exists() or RUN_CONFIG.is_in(folder / CONFIG)


def holds_check(folder: Path) -> bool:
    """Whether the problems.json in `folder`, and so the split and the contact sheet beside it, are ours."""
    return PROBLEM_LIST.is_in(folder / PROBLEMS)
