"""Sharing a step among the cores of a CPU by images, with a single-threaded copy of the network on each.

torch's own threads share each operation, and meet at its end. That is over a thousand meetings a step, and if another
program has taken one of the cores, every meeting waits for it. Replicas meet once a step.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from detect.modeling.network import Network

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_REPLICAS = 4  # They take turns to run Python, so many would queue for it.
LEAST_IMAGES = 2  # for each replica
LEAST_IMAGES_FOR_BATCH_NORM = 8  # Each replica normalises by its own images alone.


def count_replicas(network: Network, images: int, has_live_batch_norm: bool) -> int:
    """How many replicas should share a batch of this many `images`: one for each of torch's threads, or else 1."""
    threads = torch.get_num_threads()
    least_images = LEAST_IMAGES_FOR_BATCH_NORM if has_live_batch_norm else LEAST_IMAGES
    if network.device.type != "cpu" or not 1 < threads <= min(MOST_REPLICAS, images // least_images):
        return 1
    return 1 if _draws_random_numbers(network) else threads


def _draws_random_numbers(network: Network) -> bool:
    """Threads would draw from torch's one generator in any order, and a run could not be repeated."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        before = torch.get_rng_state()
        _sharing_weights(network)(torch.zeros(2, 3, network.size[1], network.size[0]))
        return not torch.equal(before, torch.get_rng_state())


def _sharing_weights(network: Network) -> Network:
    """A copy whose weights are the same memory, with gradients and batch-norm statistics of its own."""
    shared = {id(weight): nn.Parameter(weight.detach(), weight.requires_grad) for weight in network.parameters()}
    return copy.deepcopy(network, shared)


class Replicas:
    """`count` networks, of which the first is `module` itself and works on the caller's thread.

    Args:
        module: a network in training mode; or, with a `count` of 1, any wrapper of one.
        count: see `count_replicas`.
    """

    def __init__(self, module: Network, count: int = 1) -> None:
        self.modules = [module, *(_sharing_weights(module) for _ in range(count - 1))]
        # A thread for each replica, since oneDNN keeps its compiled kernels by thread.
        self._threads = [ThreadPoolExecutor(1, "replica", torch.set_num_threads, (1,)) for _ in range(count - 1)]
        sharing = self.modules if count > 1 else []
        self._weights = [[weight for weight in each.parameters() if weight.requires_grad] for each in sharing]

    def __len__(self) -> int:
        return len(self.modules)

    @property
    def spare_thread(self) -> ThreadPoolExecutor | None:
        """A thread whose core is idle outside `map`, if there is one."""
        return self._threads[0] if self._threads else None

    def map(self, work: Callable[[Network, Item], Result], items: Sequence[Item]) -> list[Result]:
        """`work(replica, item)` for each item. An item's place alone decides its replica, so timing changes no bit."""

        def share(index: int) -> list[Result]:
            return [work(self.modules[index], item) for item in items[index :: len(self)]]

        others = [thread.submit(share, index) for index, thread in enumerate(self._threads, 1)]
        try:
            shares = [share(0), *(other.result() for other in others)]
        finally:
            wait(others)
        return [shares[place % len(self)][place // len(self)] for place in range(len(items))]

    def gather_gradients(self) -> None:
        """Add the copies' gradients to the first network's, and clear them."""
        for copies in self._weights[1:]:
            for weight, copied in zip(self._weights[0], copies, strict=True):
                if copied.grad is not None:
                    weight.grad = copied.grad if weight.grad is None else weight.grad.add_(copied.grad)
                    copied.grad = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Steps belong in this block, in which the replicas take the place of torch's own threads."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1 if self._threads else threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
