"""The autoencoder and its training, following the procedure of github.com/tuantle/regression-losses-pytorch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detect.losses import log_cosh_loss, xsigmoid_loss, xtanh_loss

LOSSES: dict[str, Callable[..., Tensor]] = {
    "MAE": F.l1_loss,
    "MSE": F.mse_loss,
    "log-cosh": log_cosh_loss,
    "XTanh": xtanh_loss,
    "XSigmoid": xsigmoid_loss,
}
LEARNING_DIGITS, TESTING_DIGITS, BATCH = 384, 128, 32


@dataclass
class Run:
    """One model's figures, one for each epoch. `learning` and `testing` are in the units of its own loss."""

    loss: str
    seed: int
    seconds: float = 0.0
    learning: list[float] = field(default_factory=list)
    testing: list[float] = field(default_factory=list)
    test_mse: list[float] = field(default_factory=list)
    test_mae: list[float] = field(default_factory=list)

    def model_file(self, folder: Path) -> Path:
        return folder / f"{self.loss.lower()}_seed{self.seed}.pt"


def autoencoder() -> nn.Sequential:
    model = nn.Sequential(
        *(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU()),
        *(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU()),
        *(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 784), nn.Tanh()),
    )
    for layer in model:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return model


def windows(digits: Tensor) -> list[Tensor]:
    """An epoch's batches: a window that moves one digit a step and then rests, one digit short of the end."""
    last_start = len(digits) - BATCH - 1
    return [digits[min(step, last_start) :][:BATCH] for step in range(len(digits))]


@torch.no_grad()
def reconstruct(model: nn.Module, digits: Tensor) -> Tensor:
    """The model's output with batch norm on the batch's own statistics, as the procedure has it."""
    scratch = {name: buffer.clone() for name, buffer in model.named_buffers()}  # keeps test digits out of the model
    return torch.func.functional_call(model.train(), scratch, digits)


def train(run: Run, digits: Tensor, epochs: int, folder: Path, after_epoch: Callable[[], None]) -> Run:
    """Fill in `run` by training on `digits` [512, 784], and save the model in `folder`."""
    torch.manual_seed(run.seed)
    model, loss = autoencoder(), LOSSES[run.loss]
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=5, gamma=0.9)
    batches, testing = windows(digits[:LEARNING_DIGITS]), digits[LEARNING_DIGITS:]
    start = time.perf_counter()
    for _ in range(epochs):
        total = 0.0
        for batch in batches:
            value = loss(model(batch), batch)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            total += value.item()
        schedule.step()
        output = reconstruct(model, testing)
        run.learning.append(total / len(batches))
        run.testing.append(loss(output, testing).item())
        run.test_mse.append(F.mse_loss(output, testing).item())
        run.test_mae.append(F.l1_loss(output, testing).item())
        after_epoch()
    run.seconds = time.perf_counter() - start
    torch.save(model.state_dict(), run.model_file(folder))
    return run
