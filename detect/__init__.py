"""Object detection training. Names load on first use, so `import detect.losses` needs torch alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detect.api.check import check as check
    from detect.api.evaluate import evaluate as evaluate
    from detect.api.resume import resume as resume
    from detect.api.train import train as train
    from detect.errors import DetectError as DetectError
    from detect.inference.detector import Detector as Detector

__version__ = "0.1.0"

_HOMES = {
    "DetectError": "detect.errors",
    "Detector": "detect.inference.detector",
    "check": "detect.api.check",
    "evaluate": "detect.api.evaluate",
    "resume": "detect.api.resume",
    "train": "detect.api.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'detect' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
