"""Finding the labels of a data set that are likely to be wrong."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detect.api.evaluate import open_exported
from detect.api.folds import held_out_models, trained_on
from detect.config import Config, Overrides, dotted_keys
from detect.data.fingerprints import ImageSurvey
from detect.data.problems import Findings
from detect.data.split_record import SplitRecord
from detect.data.splits import name_of_data
from detect.data.whole import read_whole
from detect.errors import DetectError
from detect.evaluation import Detections
from detect.evaluation.alike_names import alike_names
from detect.evaluation.suspects import Suspects, distinct, find_suspects
from detect.inference.detector import Detector, refuse_runtime
from detect.inference.onnx_model import is_onnx
from detect.report.audit_page import write_audit_page
from detect.structures.table import AnnotationTable, concatenate
from detect.user_parts import UserParts
from detect.utils.files import write_json
from detect.utils.folders import new_folder
from detect.utils.overwriting import AUDIT_PAGE, SUSPECT_LIST, SUSPECT_TABLE, guard_output
from detect.utils.spreadsheets import write_csv
from detect.utils.terminal import track
from detect.utils.text import class_key, counted, first_few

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
    folds: bool = True,
    runtime: str = "auto",
) -> Audit:
    """Audit every split of the data that the model was trained on, or of data.root in `overrides`.

    A page and a table go into `out`, and the list to `json`. With neither, `out` is a new folder in runs/.
    With `folds`, the images that the model was trained on are also judged by models that are trained without them.
    """
    if out:
        guard_output(out / PAGE, AUDIT_PAGE)
        guard_output(out / TABLE, SUSPECT_TABLE)
    if json:
        guard_output(json, SUSPECT_LIST)
    detector, config, record = _open(checkpoint, overrides, runtime)
    keys = config.data
    # The names that the run stored are no slip of the user's, and another folder need not have them all.
    names_are_new = any(key.startswith(("data.rename", "data.classes")) for key in dotted_keys(overrides))
    splits, notes = read_whole(keys.folder, keys.train, keys.val, names_are_new, **keys.reader_options)
    split_of = {path: name for name, table in splits.items() for path in table.paths.tolist()}
    truth, survey = concatenate(list(splits.values())), ImageSurvey(Findings(keys.folder))
    if errors := survey.errors(truth):
        notes.append(f"Images that cannot be read, left out: {first_few([str(each) for each in errors.values()])}")
        truth = truth.select(np.setdiff1d(np.arange(len(truth)), list(errors)))

    known = np.isin([class_key(name) for name in truth.classes], [class_key(name) for name in detector.classes])
    if not known.any():
        raise DetectError(f"{keys.folder} has none of the model's classes ({first_few(detector.classes)}).")
    if unknown := [name for name, is_known in zip(truth.classes, known, strict=True) if not is_known]:
        notes.append(f"The model cannot judge the classes that it was not trained on: {first_few(unknown)}.")
    parts = [find_suspects(truth, detections_for_audit(detector, truth), known)]
    if len(seen := trained_on(record, truth, survey)):
        try:
            if not folds or is_onnx(checkpoint):
                raise DetectError(
                    "Audit with the checkpoint instead." if folds else "Leave out --no-folds to train them."
                )
            parts.append(find_suspects(truth, held_out_detections(config, truth, seen)))
        except DetectError as error:
            notes.append(
                f"The model has partly learnt the errors in {counted(len(seen), 'image')} that it was trained on, "
                f"so it misses many there. No held-out models were trained. {error}"
            )
    suspects = Suspects.ranked([distinct(Suspects.ranked(parts), truth), alike_names(truth)])

    records = [_record(truth, suspects, index, split_of) for index in range(len(suspects))]
    if json:
        write_json(json, {"suspects": records, "images": len(truth), "labels": len(truth.boxes), "notes": notes})
    if out or not json:
        out = out or new_folder("audit")
        _write_table(out / TABLE, records)
        write_audit_page(out / PAGE, name_of_data(keys.folder), truth, suspects, detector.pixel_range)
    return Audit(records, len(truth), len(truth.boxes), notes, out)


def detections_for_audit(detector: Detector, truth: AnnotationTable) -> Detections:
    """What the model finds of the table's classes."""
    labels = {class_key(name): label for label, name in enumerate(truth.classes)}
    moves = np.array([labels.get(class_key(name), -1) for name in detector.classes])
    results = detector.predict(track(truth.paths.tolist(), "images", len(truth)), LEAST_SCORE)
    parts = [Detections.of_images([at], [(each.boxes, each.scores, each.labels)]) for at, each in enumerate(results)]
    found = Detections.concatenate(parts)
    return replace(found, labels=moves[found.labels]).select(moves[found.labels] >= 0)


def held_out_detections(config: Config, truth: AnnotationTable, seen: np.ndarray) -> Detections:
    """What is found in each of the images `seen` by a model that was trained without it."""
    parts = []
    for detector, fold in held_out_models(config, truth, seen):
        found = detections_for_audit(detector, truth.select(fold))
        parts.append(replace(found, images=fold[found.images]))
    return Detections.concatenate(parts)


def _open(checkpoint: str | Path, overrides: Overrides | None, runtime: str) -> tuple[Detector, Config, SplitRecord]:
    if is_onnx(checkpoint):
        exported, config = open_exported(Path(checkpoint), overrides, runtime)
        return Detector(exported), config, SplitRecord.from_digests(exported.metadata.image_digests)
    refuse_runtime(runtime)
    from detect.inference.torch_model import TorchModel

    model = TorchModel(checkpoint, "auto", overrides, UserParts())
    model.tune_process()
    return Detector(model), model.config, model.record()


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
