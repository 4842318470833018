"""The checkpoint file: plain tensors and data, with a format version. docs/checkpoints.md describes it."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from detect.errors import DetectError
from detect.runs.migration import migrated_checkpoint
from detect.utils.files import write_atomic
from detect.weights import STARTER, STARTER_FILE

FORMAT = "detect"
VERSION = 3


@dataclass(frozen=True)
class Checkpoint:
    """A trained network, with all that is needed to rebuild it."""

    config: dict[str, Any]  # every key, as nested plain data
    classes: list[str]
    model: dict[str, Tensor]
    score_threshold: float | None = None  # the one with the best F1 at the last validation
    held_out: list[str] | None = None  # the validation images, if the run chose them itself
    image_hashes: dict[str, str] | None = None  # see `SplitRecord`
    training: dict[str, Any] | None = None  # what only resuming needs

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()  # torch's own file writer hides why a write failed
        torch.save({"format": FORMAT, "version": VERSION, **vars(self)}, buffer)
        write_atomic(path, buffer.getbuffer())

    def load_into(self, network: nn.Module) -> None:
        """Give a network that was built from `config` the stored weights."""
        try:
            network.load_state_dict(self.model)
        except RuntimeError as error:
            cause = str(error).partition("\n")[2].strip()[:200]
            raise DetectError(f"The checkpoint's weights do not fit the network that was built: {cause}") from error

    @staticmethod
    def load(path: str | Path) -> "Checkpoint":
        """Read a checkpoint onto the CPU, by its path or as "starter". No file can run code by being opened."""
        path = Path(path).expanduser()
        if path == Path(STARTER) and not path.is_file():
            path = STARTER_FILE
        if path.is_dir():
            raise DetectError(f"{path} is a folder. Name a checkpoint in it, such as {path / 'best.pt'}.")
        if not path.exists():
            raise DetectError(f"There is no checkpoint {path}.")
        if path.suffix.lower() == ".onnx":
            raise DetectError(f"{path} is an exported model, which can only predict and be scored. Name a checkpoint.")
        foreign = DetectError(f"{path} is not a detect checkpoint.")
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch does not check the sums, and would load changed weights
                    raise zipfile.BadZipFile
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise foreign  # TorchScript, which is code
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except zipfile.BadZipFile as error:
            raise DetectError(f"{path} is cut short, damaged or not a checkpoint.") from error
        except PermissionError:
            raise
        except Exception as error:  # the unpickler raises whatever a stranger's file leads it to
            raise foreign from error
        if not isinstance(stored, dict) or stored.get("format") != FORMAT or not isinstance(stored.get("version"), int):
            raise foreign
        if stored["version"] > VERSION:
            raise DetectError(
                f"{path} has format version {stored['version']}, and this release reads up to {VERSION}. "
                "Upgrade detect to open it."
            )
        if stored["version"] < 1 or not all(
            isinstance(stored.get(key), kind) for key, kind in {"config": dict, "classes": list, "model": dict}.items()
        ):
            raise foreign
        stored = migrated_checkpoint(stored)
        return Checkpoint(**{key: stored.get(key) for key in Checkpoint.__dataclass_fields__})  # type: ignore[arg-type]
