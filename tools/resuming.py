"""For tools that train several runs, and that go on where they stopped when they are run again."""

from pathlib import Path
from typing import Any

import detect
from detect.api.job import TrainResult
from detect.utils.overwriting import CONFIG


def train_or_resume(folder: Path, cfg: str | None, overrides: dict[str, Any]) -> TrainResult:
    """The run in `folder`, which is started, resumed or only read back."""
    if (folder / CONFIG).exists():
        return detect.resume(folder)
    return detect.train(cfg, overrides | {"output": folder})
