"""Time the losses, forward and backward, beside torchvision's focal loss and the plain formulas.

    python tools/bench/losses.py [--device cuda] [--only eager others compiled quality] [--cold]

Rivals take turns, and each time is a median. Memory is the peak that torch allocates beyond the inputs.
"""

import argparse
import ctypes
import itertools
import mmap
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from detect import losses

Loss = Callable[[Tensor], Tensor]

SHAPES = {
    "SSD300 on VOC": (24, 8732, 20),
    "RetinaNet on COCO": (2, 120087, 80),
    "a single class": (8, 120087, 1),
    "a tiny batch": (2, 64, 4),
}


def detector_output(shape: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Logits around a head's starting bias, and labels of which 1% are objects."""
    logits = torch.randn(*shape, device=device) * 1.5 - 4.6
    labels = torch.randint(1, shape[-1] + 1, tuple(shape[:-1]), device=device)
    return logits.requires_grad_(), labels * (torch.rand(*shape[:-1], device=device) < 0.01)


def one_hot(logits: Tensor, labels: Tensor) -> Tensor:
    """The dense target that torchvision needs, built the cheapest way: zeros, then one write for each row."""
    labels = labels.unsqueeze(-1)
    return torch.zeros_like(logits).scatter_(-1, (labels - 1).clamp(min=0), (labels > 0).to(logits.dtype))


def torchvision_dense(logits: Tensor, targets: Tensor) -> Tensor:
    return torchvision.ops.sigmoid_focal_loss(logits, targets, reduction="sum")


def torchvision_from_labels(logits: Tensor, targets: Tensor) -> Tensor:
    return torchvision_dense(logits, one_hot(logits, targets))


def map_torch_constants() -> None:
    """Read each page of torch's constants once, on Linux, so that every rival is timed at its best.

    On AMD's Zen 5, functions such as log1p and sigmoid run 20 times slower while a page near their constants is
    not yet mapped. That would slow torchvision's loss, which calls them, and flatter ours.
    """
    maps = Path("/proc/self/maps")
    for line in maps.read_text().splitlines() if maps.exists() else []:
        span, permissions = line.split()[:2]
        if "libtorch_cpu" in line and permissions == "r--p":
            start, end = (int(address, 16) for address in span.split("-"))
            for address in range(start, end, mmap.PAGESIZE):
                ctypes.string_at(address, 1)


def run(loss: Loss, input: Tensor) -> float:
    """Seconds for one forward and backward pass."""
    input.grad = None
    wait = torch.cuda.synchronize if input.is_cuda else lambda: None
    wait()
    start = time.perf_counter()
    loss(input).backward()
    wait()
    return time.perf_counter() - start


def race(rivals: Sequence[Loss], input: Tensor, seconds: float) -> list[float]:
    """Each rival's median milliseconds, once they are seen to agree."""
    for loss in rivals:
        torch.testing.assert_close(loss(input), rivals[0](input), rtol=1e-3, atol=0)
        run(loss, input)
    times: list[list[float]] = [[] for _ in rivals]
    # What a rival pays for fresh memory depends on who ran before it, so every order is used equally.
    end = time.perf_counter() + seconds
    while len(times[0]) < 6 or time.perf_counter() < end:
        for order in itertools.permutations(range(len(rivals))):
            for index in order:
                times[index].append(run(rivals[index], input))
    return [1000 * statistics.median(own) for own in times]


def peak_bytes(loss: Loss, input: Tensor) -> int:
    """The most that one pass holds at once, the gradient included."""
    input.grad = None
    if input.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run(loss, input)
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run(loss, input)
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def focal_table(device: torch.device, seconds: float, compiled: bool) -> None:
    columns = ["Logits", "Ours, ms", "torchvision, ms", "Speed-up", "With its one-hot ready-made"]
    print_header(
        f"Sigmoid focal loss from labels, {'both compiled' if compiled else 'eager'}",
        columns if compiled else [*columns, "Ours, MB", "torchvision, MB", "Memory ratio"],
    )
    for name, shape in SHAPES.items():
        logits, labels = detector_output(shape, device)
        functions = compile_if(compiled, [losses.sigmoid_focal_loss, torchvision_from_labels, torchvision_dense])
        targets = [labels, labels, one_hot(logits, labels)]
        rivals = [partial(function, targets=target) for function, target in zip(functions, targets, strict=True)]
        ours, theirs, ready = race(rivals, logits, seconds)
        cells = [f"{describe(shape)}, {name}", f"{ours:.3g}", f"{theirs:.4g}", f"{theirs / ours:.1f}×"]
        cells.append(f"{ready / ours:.1f}×")
        if not compiled:
            our_peak, their_peak = (peak_bytes(loss, logits) for loss in rivals[:2])
            cells += [f"{our_peak / 1e6:.3g}", f"{their_peak / 1e6:.3g}", f"{our_peak / their_peak:.2f}"]
        print_row(cells)


def quality_table(device: torch.device, seconds: float) -> None:
    columns = ["Logits", "Mode", "Ours, ms", "Plain formula, ms", "Speed-up", "Memory ratio", "A bare sum, ms"]
    print_header("Quality focal loss, and the least that any loss could take", columns)
    for shape, compiled in itertools.product(list(SHAPES.values())[:2], (False, True)):
        logits, labels = detector_output(shape, device)
        *functions, bare = compile_if(compiled, [losses.quality_focal_loss, plain_quality, lambda x: x.sum()])
        quality = torch.rand(labels.shape, device=device)
        rivals = [partial(function, targets=labels, quality=quality) for function in functions]
        (ours, plain), (least,) = race(rivals, logits, seconds), race([bare], logits, seconds / 2)
        memory = peak_bytes(rivals[0], logits) / peak_bytes(rivals[1], logits)
        times = [f"{ours:.3g}", f"{plain:.3g}", f"{plain / ours:.1f}×"]
        print_row([describe(shape), "compiled" if compiled else "eager", *times, f"{memory:.2f}", f"{least:.3g}"])


def compile_if(compiled: bool, functions: list[Callable[..., Tensor]]) -> list[Callable[..., Tensor]]:
    return [torch.compile(each, fullgraph=True, dynamic=False) if compiled else each for each in functions]


def plain_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)


def plain_softmax_focal(logits: Tensor, targets: Tensor) -> Tensor:
    entropy = plain_cross_entropy(logits, targets)
    return (torch.where(targets > 0, 0.25, 0.75) * (1 - torch.exp(-entropy)) ** 2 * entropy).sum()


def plain_quality(logits: Tensor, targets: Tensor, quality: Tensor) -> Tensor:
    soft = one_hot(logits, targets) * quality.unsqueeze(-1)
    return ((soft - logits.sigmoid()) ** 2 * F.binary_cross_entropy_with_logits(logits, soft, reduction="none")).sum()


def plain_mining(logits: Tensor, targets: Tensor) -> Tensor:
    entropy, positive = plain_cross_entropy(logits, targets), targets > 0
    rank = entropy.detach().masked_fill(positive, -1).argsort(descending=True).argsort()
    keep = positive | (rank < 3 * positive.sum(-1, keepdim=True).clamp(min=1))
    return (entropy * keep).sum() / positive.sum().clamp(min=1)


def plain_regression(term: Loss, input: Tensor, target: Tensor) -> Tensor:
    return term(input - target).mean()


def other_cases(device: torch.device) -> Iterator[tuple[str, Tensor, Loss, Loss]]:
    """(name, input, our loss, the plain formula)."""
    for batch, anchors, classes in list(SHAPES.values())[:2]:
        logits, labels = detector_output((batch, anchors, classes), device)
        dense = one_hot(logits, labels)
        ours: Loss = partial(losses.binary_focal_loss, targets=dense, reduction="sum")
        yield "binary focal", logits, ours, partial(torchvision_dense, targets=dense)
        given: dict[str, Any] = {"targets": labels, "quality": torch.rand(labels.shape, device=device)}
        yield "quality focal", logits, partial(losses.quality_focal_loss, **given), partial(plain_quality, **given)
        logits = F.pad(logits.detach(), (1, 0)).requires_grad_()
        ours = partial(losses.softmax_focal_loss, targets=labels)
        yield "softmax focal", logits, ours, partial(plain_softmax_focal, targets=labels)
        ours = partial(losses.SoftmaxCrossEntropyLoss(), targets=labels)
        yield "mined cross-entropy", logits, ours, partial(plain_mining, targets=labels)
    terms: list[tuple[str, Callable[..., Tensor], Loss]] = [
        ("log-cosh", losses.log_cosh_loss, lambda e: torch.log(torch.cosh(e))),
        ("XTanh", losses.xtanh_loss, lambda e: e * torch.tanh(e)),
        ("XSigmoid", losses.xsigmoid_loss, lambda e: 2 * e / (1 + torch.exp(-e)) - e),
    ]
    for shape in [(24, 8732, 4), (32, 784), (256, 4)]:
        input, target = torch.randn(shape, device=device, requires_grad=True), torch.randn(shape, device=device)
        for name, loss, term in terms:
            yield name, input, partial(loss, target=target), partial(plain_regression, term, target=target)


def others_table(device: torch.device, seconds: float) -> None:
    print_header("The other losses, eager", ["Loss", "Input", "Ours, ms", "Plain formula, ms", "Speed-up"])
    for name, input, *rivals in other_cases(device):
        ours, plain = race(rivals, input, seconds / 2)
        print_row([name, describe(input.shape), f"{ours:.3g}", f"{plain:.3g}", f"{plain / ours:.1f}×"])


def describe(shape: Sequence[int]) -> str:
    return " × ".join(f"{side:,}" for side in shape)


def print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def main() -> None:
    tables: dict[str, Callable[[torch.device, float], None]] = {
        "eager": partial(focal_table, compiled=False),
        "others": others_table,
        "compiled": partial(focal_table, compiled=True),
        "quality": quality_table,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=list(tables), default=list(tables), help="tables to print")
    parser.add_argument("--seconds", type=float, default=0.6, help="least time spent on each row of focal loss")
    parser.add_argument("--cold", action="store_true", help="leave torch's constants unmapped, as in a new process")
    args = parser.parse_args()
    if not args.cold:
        map_torch_constants()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the memory profiler would write between the rows
    device = torch.device(args.device)
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, torch {torch.__version__}, float32")
    for name in args.only:
        torch.manual_seed(0)
        tables[name](device, args.seconds)


if __name__ == "__main__":
    main()
