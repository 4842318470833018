"""Time a recipe's training step on one batch of real images, and list the operators that take longest.

    python tools/bench/step_profile.py [--cfg RECIPE] data.root=FOLDER [device=cuda] [key=value ...]

The weights are random, so nothing is fetched. Loading is not counted. A ViT is run whatever train.cache_tokens says.
"""

import argparse
import statistics
import time
from typing import Any

import torch

from detect.api.job import build_step
from detect.api.prepare import resolve
from detect.build import build_batches, build_network
from detect.cli import add_config_arguments
from detect.config import load_config, parse_overrides
from detect.data.dataset import load_dataset
from detect.device import pick_device, tune_process
from detect.loading.loader import StepSampler

WARM_UP, STEPS, OPERATORS = 5, 10, 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    args = parser.parse_intermixed_args()
    config = load_config(args.cfg, parse_overrides(args.overrides))
    device = pick_device(config.device)
    tune_process(device)
    data = load_dataset(config.data.folder, **config.data.dataset_options)
    config = resolve(config, data)
    step = build_step(config, build_network(config, data.classes), device)
    requests = iter(StepSampler(len(data.train), config.train.batch_size, config.seed, parts=len(step.replicas)))
    batches = build_batches(config, data.trainable)
    parts: list[Any] = [batches[next(requests)] for _ in range(len(step.replicas))]

    def seconds() -> float:
        started = time.perf_counter()
        step(parts, rate=0.01)  # It reads the losses back, which waits for most of a GPU's work.
        return time.perf_counter() - started

    with step.replicas.running():
        median = statistics.median([seconds() for _ in range(WARM_UP + STEPS)][WARM_UP:])
        with torch.profiler.profile() as profile:
            seconds()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"{1000 * median:.1f} ms a step of {config.train.batch_size} images, on {name}, torch {torch.__version__}")
    print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=OPERATORS))


if __name__ == "__main__":
    main()
