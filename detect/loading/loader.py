"""Training batches. What a step sees depends only on the seed and the step, never on workers or processes."""

import math
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from detect.errors import DetectError
from detect.loading.augment import Augment
from detect.loading.balance import crop_weights, draw_evenly
from detect.structures.ground_truth import IGNORE_REGION, GroundTruth, training_labels
from detect.structures.table import AnnotationTable

MAX_UNREADABLE = 50  # this many in a row is a lost disk, not a bad photo

Size = tuple[int, int]  # (width, height)


class BatchRequest(NamedTuple):
    """What to put in a batch."""

    draws: list[tuple[int, int]]  # each image's index, and the seed of its augmentation
    size: Size | None = None  # None for the full input size


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, H, W, 3]
    truth: GroundTruth
    indices: list[int]  # of the images, in the table
    unreadable: list[str]  # why images were skipped
    origins: Tensor | None = None  # [B, h, w, 2] where each cell came from in its image, if the augmentation tells
    tokens: Tensor | None = None  # [B, C, h, w] from a token cache

    @property
    def size(self) -> Size:
        return self.images.shape[2], self.images.shape[1]


@dataclass(frozen=True)
class StepSampler:
    """Which images each step draws, and this process's parts of them.

    Every step is full: an epoch's last one is topped up from its first, under new augmentations. So shapes never
    change, and neither batch norm nor a process is ever left with a stray image or none.
    """

    images: int
    batch_size: int
    seed: int
    parts: int = 1  # that each process splits its share of a step into
    rank: int = 0
    world_size: int = 1
    start: tuple[int, int] = (0, 0)  # (epoch, step in it)
    size_at: Callable[[int, int], Size | None] = lambda epoch, step: None  # the input's size
    repeats: int = 1  # how many times running each image is drawn, so that one decoding serves several crops
    factors: np.ndarray | None = None  # how often to draw each image, if not once an epoch

    @property
    def steps(self) -> int:
        return math.ceil(self.images / self.batch_size)

    def __iter__(self) -> Iterator[BatchRequest]:
        """`parts` requests for each step, through all epochs, so that loading runs ahead across their ends."""
        for epoch in count(self.start[0]):
            random = np.random.default_rng([self.seed, epoch])
            order = self._order(random)
            if self.repeats > 1:  # An epoch keeps its length, so it takes `repeats` of them to see every image.
                cycle, turn = divmod(epoch, self.repeats)
                order = self._order(np.random.default_rng([self.seed, cycle]))
                order = order.repeat(self.repeats).reshape(self.repeats, -1)[turn]
            order = np.resize(order, (self.steps, self.batch_size))
            draws = np.stack([order, random.integers(2**63, size=order.shape)], -1)
            for step in range(self.start[1] if epoch == self.start[0] else 0, self.steps):
                size = self.size_at(epoch, step)
                for part in np.array_split(draws[step], self.world_size * self.parts)[self.rank :: self.world_size]:
                    yield BatchRequest([(index, seed) for index, seed in part.tolist()], size)

    def _order(self, random: np.random.Generator) -> np.ndarray:
        return random.permutation(self.images) if self.factors is None else draw_evenly(self.factors, random)


class TrainingBatches(Dataset):
    """A BatchRequest -> a Batch. An image that fails to decode is named, and the next one stands in.

    Args:
        table: the images and their boxes, ready for training.
        augment: makes an input of each.
        use_difficult: whether difficult boxes are objects, or else neither object nor background.
        cache_bytes: the room for decoded images.
        balance: whether crops go to the objects of rare classes more often.
    """

    def __init__(
        self,
        table: AnnotationTable,
        augment: Augment,
        use_difficult: bool = True,
        cache_bytes: float = 0,
        balance: bool = False,
    ) -> None:
        self.table, self.augment = table, augment
        self.cache: dict[int, tuple[np.ndarray, tuple[int, int]]] = {}
        self.room = cache_bytes
        self.labels = training_labels(table, use_difficult)
        self.weights = crop_weights(table) if balance else None

    def __getitem__(self, request: BatchRequest) -> Batch | DetectError:
        try:
            return self._batch(request)
        except DetectError as error:
            return error  # returned, since a worker's raise would bury the message in a traceback

    def _batch(self, request: BatchRequest) -> Batch:
        width, height = size = request.size or self.augment.size
        images = np.empty((len(request.draws), height, width, 3), np.uint8)
        boxes, labels, indices, origins = [], [], [], []
        unreadable: list[str] = []
        for place, (wanted, seed) in enumerate(request.draws):
            if not place or wanted != request.draws[place - 1][0]:
                index, pixels, original = self._first_readable(wanted, unreadable)
            rows = self.table.rows(index)
            own_boxes, is_region = self.table.boxes[rows], self.labels[rows] == IGNORE_REGION
            weights = None if self.weights is None else self.weights[rows]
            augmented = self.augment(pixels, original, own_boxes, seed, size, is_region, weights)
            images[place] = augmented.image
            boxes.append(augmented.boxes)
            labels.append(self.labels[rows][augmented.rows])
            indices.append(index)
            origins.append(augmented.origins)
        batch = Batch(torch.from_numpy(images), GroundTruth.gather(boxes, labels), indices, unreadable)
        return batch._replace(origins=torch.from_numpy(np.array(origins))) if self.augment.origin_stride else batch

    def _first_readable(self, start: int, unreadable: list[str]) -> tuple[int, np.ndarray, Size]:
        """The index, pixels and full size of the image `start` or of the next good one. Failures join `unreadable`."""
        for offset in range(MAX_UNREADABLE):
            index = (start + offset) % len(self.table)
            try:
                return index, *self._read(index)
            except DetectError as error:
                unreadable.append(str(error))
        raise DetectError(f"The training images cannot be read any more. The last try: {unreadable[-1]}")

    def _read(self, index: int) -> tuple[np.ndarray, tuple[int, int]]:
        # Each epoch reads every image once, so nothing is gained by evicting one for another.
        if index in self.cache:
            return self.cache[index]
        pixels, original = self.augment.read(self.table.image(index), self.table.size(index))
        if pixels.nbytes <= self.room:
            self.cache[index], self.room = (pixels, original), self.room - pixels.nbytes
        return pixels, original


@contextmanager
def open_loader(
    batches: TrainingBatches, sampler: StepSampler, workers: int, pin: bool = False
) -> Iterator[Iterator[Batch]]:
    """An endless stream of this process's batches. Its workers end with the block."""
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        collate_fn=_packed,
        pin_memory=pin,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # leaves the global random state alone
    )
    stream: Any = iter(loader)
    try:
        yield map(_unpacked, stream)
    finally:
        if workers:
            stream._shutdown_workers()


def _packed(batch: Any) -> Any:
    """Each tensor leaves a worker in shared memory of its own, which is slow to open. So small ones go as arrays."""
    if isinstance(batch, DetectError):
        return batch
    return batch._replace(truth=[tensor.numpy() for tensor in batch.truth[:-1]])


def _unpacked(batch: Any) -> Batch:
    if isinstance(batch, DetectError):
        raise batch
    return batch._replace(truth=GroundTruth._make([*map(torch.from_numpy, batch.truth), len(batch.images)]))


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and a cluster's SIGTERM reach every process. The trainer needs its workers until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
