"""Training batches. What a step sees depends only on the seed and the step, never on workers or processes."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from detect.data.augment import Augment
from detect.data.table import AnnotationTable
from detect.errors import DetectError
from detect.images import read_reduced
from detect.objects import REGION, Objects

MAX_UNREADABLE = 50  # this many in a row is a lost disk, not a bad photo

Draw = tuple[int, int]  # (image index, seed of its augmentation)


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, H, W, 3]
    objects: Objects
    indices: list[int]  # of the images, in the table
    unreadable: list[str]  # why images were skipped


def training_labels(table: AnnotationTable, use_difficult: bool) -> np.ndarray:
    """The table's [M] labels, with REGION for the boxes that are neither object nor background."""
    return np.where(table.crowd | (table.difficult & (not use_difficult)), REGION, table.labels)


@dataclass(frozen=True)
class StepPlan:
    """Which images each step draws, and this process's parts of them.

    Every step is full: an epoch's last one is topped up from its first, under new augmentations. So shapes never
    change, and neither batch norm nor a process is ever left with a stray image or none.
    """

    images: int
    batch_size: int
    seed: int
    parts: int = 1
    rank: int = 0
    processes: int = 1
    start: tuple[int, int] = (0, 0)  # (epoch, step in it)

    @property
    def steps(self) -> int:
        return math.ceil(self.images / self.batch_size)

    def __iter__(self) -> Iterator[list[Draw]]:
        """`parts` lists for each step, through all epochs, so that loading runs ahead across their ends."""
        for epoch in count(self.start[0]):
            random = np.random.default_rng([self.seed, epoch])
            order = np.resize(random.permutation(self.images), (self.steps, self.batch_size))
            draws = np.stack([order, random.integers(2**63, size=order.shape)], -1)
            for step in draws[self.start[1] if epoch == self.start[0] else 0 :]:
                for part in np.array_split(step, self.processes * self.parts)[self.rank :: self.processes]:
                    yield [(index, seed) for index, seed in part.tolist()]


class TrainingBatches(Dataset):
    """A list of draws -> a Batch. An image that fails to decode is named, and the next one stands in."""

    def __init__(
        self, table: AnnotationTable, augment: Augment, use_difficult: bool = True, cache_bytes: float = 0
    ) -> None:
        self.table, self.augment = table, augment
        self.cache: dict[int, tuple[np.ndarray, tuple[int, int]]] = {}
        self.room = cache_bytes
        self.labels = training_labels(table, use_difficult)

    def __getitem__(self, draws: list[Draw]) -> Batch | DetectError:
        width, height = self.augment.resize.size
        images = np.empty((len(draws), height, width, 3), np.uint8)
        boxes, labels, indices = [], [], []
        unreadable: list[str] = []
        for place, (first, seed) in enumerate(draws):
            for index in (np.arange(first, first + MAX_UNREADABLE) % len(self.table)).tolist():
                try:
                    pixels, original = self._read(index)
                    break
                except DetectError as error:
                    unreadable.append(str(error))
            else:  # returned, since a worker's raise would bury the message in a traceback
                return DetectError(f"The training images cannot be read any more. The last try: {unreadable[-1]}")
            rows = self.table.rows(index)
            images[place], kept_boxes, kept = self.augment(pixels, original, self.table.boxes[rows], seed)
            boxes.append(kept_boxes)
            labels.append(self.labels[rows][kept])
            indices.append(index)
        return Batch(torch.from_numpy(images), Objects.gather(boxes, labels), indices, unreadable)

    def _read(self, index: int) -> tuple[np.ndarray, tuple[int, int]]:
        # Each epoch reads every image once, so nothing is gained by evicting one for another.
        if index in self.cache:
            return self.cache[index]
        pixels, original = read_reduced(self.table.path(index), self.augment.largest, self.augment.resize.pixel_range)
        if pixels.nbytes <= self.room:
            self.cache[index], self.room = (pixels, original), self.room - pixels.nbytes
        return pixels, original


@contextmanager
def open_loader(batches: TrainingBatches, plan: StepPlan, workers: int, pin: bool = False) -> Iterator[Iterator[Batch]]:
    """An endless stream of this process's batches. Its workers end with the block."""
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=plan,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # leaves the global random state alone
    )
    stream: Any = iter(loader)
    try:
        yield map(_checked, stream)
    finally:
        if workers:
            stream._shutdown_workers()


def _unchanged(batch: Any) -> Any:
    return batch


def _checked(batch: Batch | DetectError) -> Batch:
    if isinstance(batch, DetectError):
        raise batch
    return batch


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and a cluster's SIGTERM reach every process. The trainer needs its workers until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
