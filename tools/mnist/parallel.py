"""Train several models at once. One this small gains little from a second thread, so each gets a process."""

import multiprocessing
import signal
from collections.abc import Callable
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import numpy as np
import torch

from tools.mnist.training import Run, train

_finished_epochs: "SimpleQueue[None]"


def train_all(
    runs: list[Run], digits: np.ndarray, epochs: int, folder: Path, jobs: int, after_epoch: Callable[[], None]
) -> list[Run]:
    """`runs`, trained. Each uses one thread, so the figures do not depend on `jobs`."""
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    with context.Pool(min(jobs, len(runs)), _start_worker, (queue,)) as pool:
        result = pool.map_async(partial(_train, digits=digits, epochs=epochs, folder=folder), runs, chunksize=1)
        done = False
        while not done:
            result.wait(0.2)
            done = result.ready()
            while not queue.empty():
                queue.get()
                after_epoch()
        return result.get()


def _start_worker(queue: "SimpleQueue[None]") -> None:
    global _finished_epochs
    _finished_epochs = queue
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle


def _train(run: Run, digits: np.ndarray, epochs: int, folder: Path) -> Run:
    return train(run, torch.from_numpy(digits), epochs, folder, partial(_finished_epochs.put, None))
