"""Looking a data set over before training on it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detect.api.starter import plan_start
from detect.config import Config, Overrides
from detect.config.anchor_fit import better_anchors, object_shapes, reach
from detect.config.load import config_layers, keys_set_by_user, merge_layers
from detect.config.unused_keys import unused_key_notes
from detect.data.dataset import Dataset, load_dataset
from detect.data.problems import UnreadableData
from detect.loading.plan import make_plan
from detect.loading.resize import Resize
from detect.structures.table import AnnotationTable
from detect.utils.files import write_json, written_aside
from detect.utils.overwriting import PROBLEM_LIST, PROBLEMS, OutputKind, guard_output, holds_check, holds_run

PERCENTILES = {"min": 0, "5%": 5, "median": 50, "95%": 95, "max": 100}
_DEFAULT_OUTPUT = Path("runs", "check")


@dataclass(frozen=True)
class CheckResult:
    """What `check` found."""

    config: Config
    dataset: Dataset
    splits: dict[str, dict[str, Any]]  # counts of images and boxes, in all and for each class
    box_sizes: dict[str, dict[str, float]]  # training boxes' widths, heights and ratios at `PERCENTILES`
    reach: float  # the share of training objects that an anchor can match
    fitted_reach: float | None  # the same with fitted anchors, if the reach is poor and fitting helps
    notes: list[str]  # on the keys that have no effect
    plan: list[str]  # what training would choose, and why; `config` holds the values
    contact_sheet: Path | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": list(self.dataset.classes),
            "formats": list(self.dataset.formats),
            "splits": self.splits,
            "made_split": self.dataset.split_seed is not None,
            "problems": [problem.to_json() for problem in self.dataset.problems],
            "other_files": self.dataset.other_files,
            "box_sizes": self.box_sizes,
            "anchors": {"reach": self.reach, "fitted_reach": self.fitted_reach},
            "plan": self.plan,
            "contact_sheet": self.contact_sheet and str(self.contact_sheet),
        }


def check(
    cfg: str | Path | None = None, overrides: Overrides | None = None, *, contact_sheet: bool = True
) -> CheckResult:
    """Read a data set as training would, and describe it. Only the contact sheet writes anything."""
    layers = config_layers(cfg, overrides)
    config = merge_layers(layers)
    data, notes = config.data, unused_key_notes(config, keys_set_by_user(layers))
    dataset = load_dataset(data.folder, seed=config.seed, **data.dataset_options)
    config = config.replace("data", pixel_range=dataset.pixel_range)
    config, plan = plan_start(make_plan(config, dataset.trainable, len(dataset.val)), dataset)
    data, tables = config.data, dataset.used()
    objects = object_shapes(tables["train"], Resize(**config.data.resize_options).content)
    sides = (tables["train"].boxes[:, 2:] - tables["train"].boxes[:, :2]).T
    columns = {"width": sides[0], "height": sides[1], "height_over_width": sides[1] / sides[0]}
    columns |= {"input_width": objects[:, 0], "input_height": objects[:, 1]} if len(objects) else {}

    reached, fitted_reach = 1.0, None  # ATSS reaches every object with any anchors.
    if config.matcher.kind == "iou":
        iou = config.matcher.positive_iou
        reached = reach(objects, config.anchors.shapes(data.size), iou)
        if fitted := better_anchors(objects, config.anchors, data.size, iou):
            fitted_reach = reach(objects, fitted.shapes(data.size), iou)
    result = CheckResult(
        config=config,
        dataset=dataset,
        splits={name: _counts(table) for name, table in tables.items()},
        box_sizes={name: _percentiles(values) for name, values in columns.items()},
        reach=reached,
        fitted_reach=fitted_reach,
        notes=notes,
        plan=plan,
    )
    return with_contact_sheet(result) if contact_sheet else result


def with_contact_sheet(result: CheckResult) -> CheckResult:
    """Write contact_sheet.jpg and the whole list of problems to `output_folder`."""
    from detect.loading.augment import Augment  # slow to import
    from detect.loading.contact_sheet import contact_sheet

    config = result.config
    folder = output_folder(config)
    result.dataset.guard_folder(folder)
    if not holds_check(folder):
        guard_output(folder / "contact_sheet.jpg", OutputKind("contact sheet", None))
    augment = Augment(Resize(**config.data.resize_options), **config.augment_options)
    sheet = contact_sheet(result.dataset.trainable, augment, config.seed)
    result.dataset.save(folder)  # This also marks the sheet as not being data.
    with written_aside(folder / "contact_sheet.jpg") as partial:
        sheet.save(partial, "JPEG", quality=88, subsampling=0)
    return replace(result, contact_sheet=folder / "contact_sheet.jpg")


def save_faults(config: Config, error: UnreadableData) -> Path:
    """Write every fault of a data set that cannot be read to problems.json, and return that file."""
    path = output_folder(config) / PROBLEMS
    guard_output(path, PROBLEM_LIST)
    write_json(path, [error.to_json()])
    return path


def output_folder(config: Config) -> Path:
    """The config's `output`, or else runs/check. A run keeps its own files, so in its folder this is a subfolder."""
    folder = config.output or _DEFAULT_OUTPUT
    return folder / "check" if holds_run(folder) else folder


def _percentiles(values: np.ndarray) -> dict[str, float]:
    found = np.percentile(values, list(PERCENTILES.values()))
    return {name: round(float(value), 2) for name, value in zip(PERCENTILES, found, strict=True)}


def _counts(table: AnnotationTable) -> dict[str, Any]:
    classes = len(table.classes)
    images = np.bincount(np.unique(table.owners() * classes + table.labels) % classes, minlength=classes)
    rows = zip(table.classes, images.tolist(), table.class_counts().tolist(), strict=True)
    return {
        "images": len(table),
        "boxes": len(table.boxes),
        "background_images": int((np.diff(table.offsets) == 0).sum()),
        "difficult": int(table.difficult.sum()),
        "crowd": int(table.crowd.sum()),
        "most_boxes_in_an_image": table.detection_limit(0),
        "per_class": {name: {"images": n_images, "boxes": n_boxes} for name, n_images, n_boxes in rows},
    }
