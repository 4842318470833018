"""The parts of a run that can be passed from Python in place of those that the config describes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from detect.errors import DetectError

NETWORK_PARTS = ("backbone", "branches")  # those that a trained model needs too


@dataclass(frozen=True)
class UserParts:
    """`detect.train` describes each. A checkpoint holds no code, so it stores only their names, as `user_parts`."""

    box_loss: Callable[[Any, Any], Any] | None = None
    class_loss: Any = None
    augment: Sequence[Any] | None = None
    backbone: Any = None
    branches: Mapping[str, Any] | None = None
    train_data: Any = None
    val_data: Any = None

    def names(self) -> list[str]:
        return [name for name, part in vars(self).items() if part is not None]

    def require(self, stored: Sequence[str], *, allow_others: bool = False) -> None:
        """Raise DetectError unless these are the parts whose names a run has `stored`."""
        if missing := [f"{name}=" for name in stored if name not in self.names()]:
            raise DetectError(
                f"This run was given {', '.join(missing)} from Python, and code is never stored. "
                "Pass the same again, to detect.train, detect.resume, detect.evaluate or detect.Detector.load."
            )
        if not allow_others and (others := [f"{name}=" for name in self.names() if name not in stored]):
            raise DetectError(f"This run was not given {', '.join(others)}, and with that it would be another run.")
