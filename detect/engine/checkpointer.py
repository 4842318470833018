"""Saving a run's weights as best.pt and last.pt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from detect.engine.step import TrainStep
from detect.runs.checkpoint import Checkpoint
from detect.runs.state import RunState
from detect.utils.overwriting import BEST, LAST


@dataclass
class Checkpointer:
    """Writes the checkpoints of `step`'s network into `folder`, from the primary process.

    `template` holds all that does not change in a run, and the latest score threshold.
    """

    folder: Path
    step: TrainStep
    template: Checkpoint

    def set_score_threshold(self, threshold: float | None) -> None:
        self.template = replace(self.template, score_threshold=threshold)

    def save_best(self) -> None:
        self.step.distributed.run_on_primary(lambda: self._with_weights().save(self.folder / BEST))

    def save_last(self, state: RunState) -> None:
        training = {"state": asdict(state), **self.step.state_dict()}
        save = lambda: replace(self._with_weights(), training=training).save(self.folder / LAST)  # noqa: E731
        self.step.distributed.run_on_primary(save)

    def has_best(self) -> bool:
        return self.step.distributed.run_on_primary((self.folder / BEST).exists)

    @contextmanager
    def best_weights_loaded(self) -> Iterator[None]:
        """Give the network the weights of best.pt for a while."""
        network = self.step.network
        current = {key: value.clone() for key, value in network.state_dict().items()}
        network.load_state_dict(self.step.distributed.run_on_primary(lambda: Checkpoint.load(self.folder / BEST).model))
        try:
            yield
        finally:
            network.load_state_dict(current)

    def _with_weights(self) -> Checkpoint:
        return replace(self.template, model={key: value.cpu() for key, value in self.step.network.state_dict().items()})
