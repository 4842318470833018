"""For tools that train several runs, and that go on where they stopped when they are run again."""

import json
from pathlib import Path
from typing import Any

import detect
from detect.api.job import TrainResult
from detect.utils.files import write_json
from detect.utils.overwriting import CONFIG


def keep_to_settings(folder: Path, settings: dict[str, Any]) -> None:
    """Note the `settings` that `folder` is started with, and refuse others later, so that no table mixes the two."""
    record = folder / "settings.json"
    if not record.exists():
        write_json(record, settings)
    elif json.loads(record.read_bytes()) != settings:
        raise detect.DetectError(f"{folder} holds runs under other settings. Choose another --out.")


def train_or_resume(folder: Path, cfg: str | None, overrides: dict[str, Any]) -> TrainResult:
    """The run in `folder`, which is started, resumed or only read back."""
    if (folder / CONFIG).exists():
        return detect.resume(folder)
    return detect.train(cfg, overrides | {"output": folder})
