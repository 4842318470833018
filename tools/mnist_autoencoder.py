"""Train one small MNIST autoencoder under MAE, MSE, log-cosh, XTanh and XSigmoid, and compare the five.

This repeats the experiment of github.com/tuantle/regression-losses-pytorch. See docs/mnist.md.
"""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # run as a script, from any folder

from tools.mnist import tables
from tools.mnist.parallel import train_all
from tools.mnist.training import LEARNING_DIGITS, LOSSES, TESTING_DIGITS, Run


def load_digits(folder: Path) -> Tensor:
    """The first training digits [512, 784], in −1..1. Downloads MNIST if `folder` lacks it."""
    from torchvision.datasets import MNIST  # slow to import, and the workers import this file too

    pixels = MNIST(folder, download=True).data[: LEARNING_DIGITS + TESTING_DIGITS]
    if len(pixels) < LEARNING_DIGITS + TESTING_DIGITS:
        raise ValueError(f"it holds {len(pixels)} training digits, and {LEARNING_DIGITS + TESTING_DIGITS} are needed")
    return pixels.flatten(1) / 127.5 - 1


def save_results(runs: list[Run], digits: Tensor, folder: Path) -> None:
    from tools.mnist import pictures  # as above

    (folder / "results.json").write_text(json.dumps([asdict(run) for run in runs], indent=1), encoding="utf-8")
    first = runs[: len(LOSSES)]
    pictures.draw_curves(first, folder / "curves.png")
    pictures.draw_losses(folder / "losses.png")
    pictures.draw_reconstructions(first, digits[LEARNING_DIGITS:], folder, folder / "reconstructions.png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, default="data", help="torchvision's MNIST root; downloaded if absent")
    parser.add_argument("--out", type=Path, default="runs/mnist", help="folder for the models, figures and pictures")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2], help="the first is drawn; several give a spread")
    parser.add_argument("--epochs", type=int, default=50, help="epochs of 384 steps")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads(), help="models trained at once")
    args = parser.parse_args(argv)
    if args.epochs < 1 or args.jobs < 1:
        parser.error("--epochs and --jobs must be 1 or more")
    data, out = args.data.expanduser(), args.out.expanduser()
    if (data / "raw").is_dir() and data.name == "MNIST":  # torchvision's root is the folder above
        data = data.parent
    if (out / "results.json").exists():
        parser.exit(2, f"{out} already holds results. Remove them, or choose another --out.\n")
    try:
        digits = load_digits(data)
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        parser.exit(2, f"Cannot read or download MNIST in {data / 'MNIST' / 'raw'}: {error}\n")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.exit(2, f"Cannot make the folder {out}: {error}\n")

    start = time.perf_counter()
    runs = [Run(loss, seed) for seed in dict.fromkeys(args.seeds) for loss in LOSSES]
    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task(f"Training {len(runs)} models", total=len(runs) * args.epochs)
        runs = train_all(runs, digits.numpy(), args.epochs, out, args.jobs, lambda: progress.advance(task))
    save_results(runs, digits, out)

    console = Console()
    console.print(tables.beside_published(runs[: len(LOSSES)]))
    if len(runs) > len(LOSSES):
        console.print(tables.spread(runs))
    print(f"Took {time.perf_counter() - start:.0f} s. The models, results.json and the pictures are in {out}")


if __name__ == "__main__":
    main()
