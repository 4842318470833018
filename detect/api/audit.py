"""Finding the labels of a data set that are likely to be wrong."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detect.api.evaluate import open_exported
from detect.config import Config, Overrides, dotted_keys
from detect.data.splits import name_of_data
from detect.data.whole import read_whole
from detect.errors import DetectError
from detect.evaluation import Detections
from detect.evaluation.alike_names import alike_names
from detect.evaluation.suspects import Suspects, find_suspects
from detect.inference.detector import Detector, refuse_runtime
from detect.inference.onnx_model import is_onnx
from detect.report.audit_page import write_audit_page
from detect.structures.table import AnnotationTable, concatenate
from detect.utils.files import write_json
from detect.utils.folders import new_folder
from detect.utils.overwriting import AUDIT_PAGE, SUSPECT_LIST, SUSPECT_TABLE, guard_output
from detect.utils.spreadsheets import write_csv
from detect.utils.terminal import track
from detect.utils.text import class_key, first_few

PAGE, TABLE = "audit.html", "suspects.csv"
LEAST_SCORE = 0.05  # of the detections that are used. A weak one on a label still speaks for that label.


@dataclass(frozen=True)
class Audit:
    suspects: list[dict[str, Any]]  # the likeliest first
    images: int
    labels: int
    notes: list[str]
    out: Path | None  # the folder of the page and the table


def audit(
    checkpoint: str | Path,
    overrides: Overrides | None = None,
    *,
    out: Path | None = None,
    json: Path | None = None,
    runtime: str = "auto",
) -> Audit:
    """Audit every split of the data that the model was trained on, or of data.root in `overrides`.

    A page and a table go into `out`, and the list to `json`. With neither, `out` is a new folder in runs/.
    """
    if out:
        guard_output(out / PAGE, AUDIT_PAGE)
        guard_output(out / TABLE, SUSPECT_TABLE)
    if json:
        guard_output(json, SUSPECT_LIST)
    detector, config = _open(checkpoint, overrides, runtime)
    keys = config.data
    splits, notes = read_whole(keys.folder, keys.train, keys.val, **keys.reader_options)
    split_of = {path: name for name, table in splits.items() for path in table.paths.tolist()}
    truth = concatenate(list(splits.values()))

    known = np.isin([class_key(name) for name in truth.classes], [class_key(name) for name in detector.classes])
    if not known.any():
        raise DetectError(f"{keys.folder} has none of the model's classes ({first_few(detector.classes)}).")
    if unknown := [name for name, is_known in zip(truth.classes, known, strict=True) if not is_known]:
        notes.append(f"The model cannot judge the classes that it was not trained on: {first_few(unknown)}.")
    found = detections_for_audit(detector, truth, notes)
    suspects = Suspects.ranked([find_suspects(truth, found, known), alike_names(truth)])

    records = [_record(truth, suspects, index, split_of) for index in range(len(suspects))]
    if json:
        write_json(json, {"suspects": records, "images": len(truth), "labels": len(truth.boxes), "notes": notes})
    if out or not json:
        out = out or new_folder("audit")
        _write_table(out / TABLE, records)
        write_audit_page(out / PAGE, name_of_data(keys.folder), truth, suspects, detector.pixel_range)
    return Audit(records, len(truth), len(truth.boxes), notes, out)


def detections_for_audit(detector: Detector, truth: AnnotationTable, notes: list[str] | None = None) -> Detections:
    """What the model finds of the table's classes. An image that cannot be read gets a line in `notes`."""
    paths = truth.paths.tolist()
    images = {Path(path): index for index, path in enumerate(paths)}
    labels = {class_key(name): label for label, name in enumerate(truth.classes)}
    moves = np.array([labels.get(class_key(name), -1) for name in detector.classes])
    on_error = None if notes is None else lambda error: notes.append(str(error))
    parts = [
        Detections.of_images([images[each.path]], [(each.boxes, each.scores, each.labels)])  # type: ignore[index]
        for each in detector.predict(track(paths, "images", len(paths)), LEAST_SCORE, on_error=on_error)
    ]
    found = Detections.concatenate(parts)
    return replace(found, labels=moves[found.labels]).select(moves[found.labels] >= 0)


def _open(checkpoint: str | Path, overrides: Overrides | None, runtime: str) -> tuple[Detector, Config]:
    if is_onnx(checkpoint):
        exported, config = open_exported(Path(checkpoint), overrides, runtime)
        return Detector(exported), config
    refuse_runtime(runtime)
    detector = Detector.load(checkpoint, overrides=dotted_keys(overrides))
    detector.model.tune_process()
    return detector, detector.model.config  # type: ignore[attr-defined]


def _record(truth: AnnotationTable, suspects: Suspects, index: int, splits: dict[str, str | None]) -> dict[str, Any]:
    file, row = truth.paths[suspects.images[index]], suspects.rows[index]
    return {
        "file": file,
        "split": splits[file],
        "kind": str(suspects.kinds[index]),
        "score": round(float(suspects.scores[index]), 6),
        "label": truth.classes[truth.labels[row]] if row >= 0 else None,
        "box": [round(value, 2) for value in suspects.boxes[index].tolist()],
        "suggested_label": truth.classes[suspects.other_labels[index]],
        "suggested_box": [round(value, 2) for value in suspects.other_boxes[index].tolist()],
    }


def _write_table(path: Path, records: list[dict[str, Any]]) -> None:
    own, corners = ["file", "split", "kind", "score", "label"], ["x1", "y1", "x2", "y2"]
    header = [*own, *corners, *(f"suggested_{name}" for name in ("label", *corners))]
    rows = ([*map(each.get, own), *each["box"], each["suggested_label"], *each["suggested_box"]] for each in records)
    write_csv(path, header, rows)
