"""Turning images into the network's input, ahead of the network, for validation and prediction alike."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from detect.loading.resize import Resize
from detect.utils.cores import usable_cores
from detect.utils.images import read_reduced

Item = TypeVar("Item")
Result = TypeVar("Result")


class Prepared(NamedTuple):
    """An image as the network's input."""

    pixels: np.ndarray  # uint8 [H, W, 3]
    content: tuple[int, int]  # the (width, height) of the image within them, without any padding
    original: tuple[int, int]  # its upright (width, height) before it was resized


def prepare(source: Any, resize: Resize) -> Prepared:
    """Read a path, PIL image or RGB array, and resize it."""
    pixels, size = read_reduced(source, resize.size, resize.pixel_range)
    return Prepared(resize(pixels, size), resize.content(size), size)


def in_batches(work: Callable[[Item], Result], items: Iterable[Item], batch_size: int) -> Iterator[list[Result]]:
    """`work(item)` for each item, in order and in batches. Threads keep two batches ahead, and no more."""
    remaining = iter(items)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(min(8, usable_cores())) as pool:
        while True:
            pending.extend(pool.submit(work, item) for item in islice(remaining, 3 * batch_size - len(pending)))
            if not pending:
                return
            yield [pending.popleft().result() for _ in range(min(batch_size, len(pending)))]


def by_size(batch: list[Prepared]) -> dict[tuple[int, int], list[int]]:
    """The places in a batch of its inputs of each (width, height). Padding them to one would change their results."""
    places = defaultdict(list)
    for place, image in enumerate(batch):
        places[image.pixels.shape[1], image.pixels.shape[0]].append(place)
    return places


def stack(batch: list[Prepared]) -> np.ndarray:
    """The uint8 [B, H, W, 3] pixels of a batch."""
    return np.stack([image.pixels for image in batch])
