"""The comparison's three pictures."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from tools.mnist.training import LOSSES, Run, autoencoder, reconstruct

# Log-cosh and XSigmoid run close together, so the line differs as well as the colour.
STYLES = dict(zip(LOSSES, ["C0-", "C1-", "C2-", "C3-.", "C4--"], strict=True))
DPI = 100


def draw_curves(runs: list[Run], file: Path) -> None:
    """Each loss's first seed, in its own units and then on the common metrics."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    titles = {
        "learning": "Learning, each in its own loss",
        "testing": "Testing, each in its own loss",
        "test_mse": "Test MSE of every model",
        "test_mae": "Test MAE of every model",
    }
    for axes, (key, title) in zip(figure.subplots(2, 2).flat, titles.items(), strict=True):
        for run in runs:
            values = getattr(run, key)
            marker = "o" if len(values) == 1 else ""
            axes.plot(range(1, len(values) + 1), values, STYLES[run.loss], label=run.loss, marker=marker)
        axes.set(title=title, xlabel="epoch", yscale="log" if key == "learning" else "linear")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(runs))
    figure.savefig(file, dpi=DPI)


def draw_losses(file: Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    values, slopes = figure.subplots(1, 2)
    errors = torch.linspace(-5, 5, 1000, requires_grad=True)
    for name, loss in LOSSES.items():
        value = loss(errors, torch.zeros_like(errors), reduction="none")
        (slope,) = torch.autograd.grad(value.sum(), errors)
        values.plot(errors.detach().numpy(), value.detach().numpy(), STYLES[name], label=name)
        slopes.plot(errors.detach().numpy(), slope.numpy(), STYLES[name])
    values.set(title="Loss", xlabel="input − target", ylim=(0, 5))
    slopes.set(title="Derivative", xlabel="input − target", ylim=(-1.6, 1.6))
    for axes in (values, slopes):
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(LOSSES))
    figure.savefig(file, dpi=DPI)


def draw_reconstructions(runs: list[Run], digits: Tensor, folder: Path, file: Path, shown: int = 16) -> None:
    """The first test `digits` [N, 784], above what each saved model makes of them."""
    rows = {"original": digits}
    for run in runs:
        model = autoencoder()
        model.load_state_dict(torch.load(run.model_file(folder), weights_only=True))
        rows[run.loss] = reconstruct(model, digits)
    figure = Figure(figsize=(10, 0.6 * len(rows)), layout="constrained")
    for axes, (name, images) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        strip = torch.hstack(images[:shown].view(-1, 28, 28).unbind())
        axes.imshow(strip.numpy(), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    figure.savefig(file, dpi=DPI)
