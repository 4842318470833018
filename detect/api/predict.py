"""Predicting on files: images, folders and video in, drawn copies, JSON, counts, crops or labels out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from detect.api.predict_job import PredictJob, Summary
from detect.errors import DetectError, suggest
from detect.inference.counts import CountTable
from detect.inference.detector import Detector
from detect.inference.outputs import JsonList, OutputFolder
from detect.inference.prediction import Prediction
from detect.inference.video import VIDEO_SUFFIXES
from detect.utils.folders import new_folder, walk
from detect.utils.images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES
from detect.utils.overwriting import COUNTS, PREDICTIONS, guard_output
from detect.utils.stopping import Stopped, catch_stops
from detect.utils.terminal import console
from detect.utils.text import class_key, counted, first_few, tally_suffixes

_TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods")


def predict_files(
    checkpoint: str | Path,
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    json: Path | None = None,
    counts: Path | None = None,
    crops: bool = False,
    labels: str | None = None,
    classes: Sequence[str] = (),
    score_threshold: float | None = None,
    tile: bool | int = False,
    runtime: str = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Summary:
    """Write drawn copies and any `crops` into `out`, and every detection to `json`, which is by default beside them.

    With only `json` or `counts`, nothing is drawn. Otherwise `out` is by default a new folder in runs/.
    With the format `labels`, `out` gets a data set instead. `classes` are the only ones to report, if any are given.
    """
    names, passed_over = _find_files(inputs)
    _guard_outputs([Path(checkpoint).expanduser(), *names], json, counts)
    if labels:
        from detect.api.prelabel import Prelabels, guard_prelabels

        guard_prelabels(out, inputs, list(names), [json, counts], crops)
    detector = Detector.load(checkpoint, overrides=overrides, runtime=runtime)
    detector.model.tune_process()
    threshold, wanted = detector.threshold_for(score_threshold), _chosen_classes(detector.classes, classes)

    def predict(images: Any, **options: Any) -> Iterator[Prediction]:
        # Labelling is most worth while where scores are near the threshold, on either side of it.
        results = detector.predict(images, threshold / 2 if labels else threshold, tile=tile, **options)
        return (found.select(np.isin(found.names, wanted)) if classes else found for found in results)

    predict([])  # refuses a bad setting before any folder is made
    if out is None and (labels or crops or not (json or counts)):
        out = new_folder("labels" if labels else "predict")
    folder = OutputFolder(out) if out and not labels else None
    if folder and not json:
        json = folder.free(Path("predictions.json"))
    summary = Summary(threshold, out, json, passed_over=passed_over)
    table = CountTable(wanted) if counts else None
    prelabels = Prelabels(wanted, threshold) if labels else None
    with _recording(json) as add, catch_stops() as stop:
        job = PredictJob(predict, names, folder, crops, add, table, prelabels, summary, stop)
        for are_videos, paths in groupby(names, lambda path: path.suffix.lower() in VIDEO_SUFFIXES):
            (job.videos if are_videos else job.images)(list(paths))
        if not summary.images + summary.frames:
            raise DetectError("None of the inputs could be read.")
    if counts and table:
        table.write(counts)
    if out and labels and prelabels:
        prelabels.write(out, labels)
    return summary


def _guard_outputs(inputs: list[Path], json: Path | None, counts: Path | None) -> None:
    if json and json.suffix.lower() in _TABLE_SUFFIXES:
        raise DetectError(f"--json writes JSON, which {json.name} is not. For a table, use --counts FILE.csv.")
    if counts and counts.suffix.lower() != ".csv":
        raise DetectError(f"--counts writes CSV, so name a .csv file and not {counts.name}.")
    for path, kind in ((json, PREDICTIONS), (counts, COUNTS)):
        if path:
            guard_output(path, kind, inputs)


def _chosen_classes(known: list[str], given: Sequence[str]) -> list[str]:
    """The `known` classes that are `given`, in whatever case; or all of them."""
    keys = set(map(class_key, given))
    for name in (name for name in given if class_key(name) not in map(class_key, known)):
        raise DetectError(f"The model has no class {name!r}.{suggest(name, known)} It has: {first_few(known, 20)}.")
    return [name for name in known if not given or class_key(name) in keys]


@contextmanager
def _recording(json: Path | None) -> Iterator[Callable[[Any], None]]:
    """A function that adds a record to `json`, if there is one. A failure says where the records so far are."""
    if json is None:
        yield lambda _: None
        return
    records = JsonList(json)
    try:
        with records.writing() as add:
            yield add
    except (DetectError, OSError, KeyboardInterrupt) as error:
        if not records.count:
            raise
        kept = (
            f"The detections in the first {records.count:,} images and frames are in {records.path}, marked incomplete."
        )
        if isinstance(error, KeyboardInterrupt):
            raise Stopped(getattr(error, "number", 2), f"Stopped. {kept}") from None
        raise DetectError(f"{error}\n{kept}") from error


def _find_files(inputs: Sequence[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Each file once, in order, with its drawn copy's name; and the other files. A folder's copies keep its layout."""
    names: dict[Path, Path] = {}
    others = []
    for given in inputs:
        if not given.is_dir():
            names.setdefault(given, Path(given.name))
            continue
        found = False
        for path in (Path(parent, name) for parent, _, files in walk(given) for name in files):
            if path.suffix.lower() in IMAGE_SUFFIXES or path.suffix.lower() in VIDEO_SUFFIXES:
                names.setdefault(path, path.relative_to(given))
                found = True
            else:
                others.append(path)
        if not found:
            console.print(f"{given} holds no image or video.", style="yellow")
    if not names:
        raise DetectError(" ".join(["There is no image or video to look at.", *describe_passed_over(others)]))
    return names, others


def describe_passed_over(paths: list[Path]) -> list[str]:
    """A line on the pictures among `paths`, whose formats are not read, and one on the other files."""
    lines = []
    if pictures := [str(path) for path in paths if path.suffix.lower() in OTHER_IMAGE_SUFFIXES]:
        count = counted(len(pictures), "picture")
        lines.append(f"Passed over {count} in a format that is not read ({first_few(pictures)}). Save them as JPEG.")
    if others := [path.suffix.lower() for path in paths if path.suffix.lower() not in OTHER_IMAGE_SUFFIXES]:
        lines.append(f"Passed over {counted(len(others), 'file')} of other kinds: {tally_suffixes(others)}.")
    return lines
