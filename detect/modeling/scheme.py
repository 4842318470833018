"""The sigmoid/softmax switch. No other code knows which is in use."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

PRIOR_ODDS = 99  # an untrained anchor says "object" once in a hundred, so background does not swamp the first steps


@dataclass(frozen=True)
class Scheme(ABC):
    classes: tuple[str, ...]

    @property
    @abstractmethod
    def outputs(self) -> list[str | None]:
        """The class that each of the head's K outputs stands for; None is background."""

    @abstractmethod
    def prior_bias(self) -> Tensor:
        """The [K] logits of an untrained anchor."""

    @abstractmethod
    def scores(self, logits: Tensor) -> Tensor:
        """[..., K] logits -> float32 [..., C] scores of the object classes."""


class SigmoidScheme(Scheme):
    """One independent output a class. Background is all of them being low."""

    @property
    def outputs(self) -> list[str | None]:
        return [*self.classes]

    def prior_bias(self) -> Tensor:
        return torch.full((len(self.classes),), -math.log(PRIOR_ODDS))

    def scores(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid()


class SoftmaxScheme(Scheme):
    """Background is output 0, and competes with the classes."""

    @property
    def outputs(self) -> list[str | None]:
        return [None, *self.classes]

    def prior_bias(self) -> Tensor:
        return torch.tensor([math.log(PRIOR_ODDS * len(self.classes))] + [0.0] * len(self.classes))

    def scores(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(-1)[..., 1:]
