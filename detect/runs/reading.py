"""Reading what a run folder holds so far."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter

from detect.config.migration import migrated
from detect.errors import DetectError
from detect.runs.analysis import Analysis, read_analysis
from detect.utils.overwriting import ANALYSIS, CONFIG, METRICS, RESULTS

_MAPPING = TypeAdapter(dict[str, Any])


class Epoch(BaseModel):
    """The part of a row of metrics.jsonl that the page shows."""

    epoch: int
    minutes: float | None = None
    map: float | None = None
    losses: dict[str, float | None]  # each term, and each validated one as val_NAME

    @staticmethod
    def of(line: bytes) -> "Epoch":
        row = _MAPPING.validate_json(line)
        return Epoch.model_validate(row | {"losses": {key: row[key] for key in row if key.endswith("_loss")}})


class Results(BaseModel):
    metric: str
    map: float
    per_class: dict[str, float | None]
    ap: float | None = None
    ap50: float | None = None
    ap75: float | None = None
    images_in_train_and_val: int = 0


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, str]  # each dotted config key's value, as text
    history: list[Epoch]
    results: Results | None  # None until the run is finished
    analysis: Analysis | None


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Each folder's run, once, named by as few of its path's last parts as tell the runs apart."""
    given = {folder.resolve(): folder for folder in folders}
    depth = 1
    while len({path.parts[-depth:] for path in given}) < len(given):
        depth += 1
    return [_read_run(folder, Path(*path.parts[-depth:]).as_posix()) for path, folder in given.items()]


def _read_run(folder: Path, name: str) -> Run:
    if not (folder / CONFIG).is_file():
        raise DetectError(f"{folder} is not a run folder: it has no {CONFIG}.")
    with _reading(folder / CONFIG) as content:
        config = migrated(_MAPPING.validate_python(yaml.safe_load(content)))
    with _reading(folder / METRICS) as content:
        # A run that is going on, or was killed, may have written half of its last line.
        lines = content.splitlines(keepends=True)
        history = [Epoch.of(line) for line in lines if line.strip() and line.endswith(b"\n")]
    with _reading(folder / RESULTS) as content:
        results = Results.model_validate(json.loads(content)) if content else None
    with _reading(folder / ANALYSIS):
        analysis = read_analysis(folder)
    return Run(name, dict(_dotted(config)), history, results, analysis)


@contextmanager
def _reading(path: Path) -> Iterator[bytes]:
    """The file's content, which is empty if it is not there yet."""
    try:
        yield path.read_bytes() if path.exists() else b""
    except (ValueError, yaml.YAMLError) as error:
        raise DetectError(f"{path} is damaged, or was not written by detect.") from error


def _dotted(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, section in config.items():
        values = (
            {f"{name}.{key}": each for key, each in section.items()} if isinstance(section, dict) else {name: section}
        )
        for key, value in values.items():
            yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
