"""Choosing the device and its precision, and tuning the process for them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import torch

from detect.errors import DetectError
from detect.utils.cores import usable_cores


def pick_device(name: str = "auto") -> torch.device:
    """The device called `name`. Under torchrun, each process gets its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available()))]
    present += ["mps"] * torch.backends.mps.is_available()
    full_name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if full_name not in present:
        raise DetectError(f"device {full_name!r} is not there. This machine has: {', '.join(present)}.")
    return torch.device(full_name)


def pick_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """The network's precision. Emulated bfloat16 is slower than float32, so `auto` takes only the native kind."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def precision(device: torch.device, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """Run a network in `dtype`. Float32 means all of it: cuDNN would otherwise round to TF32 on recent GPUs."""
    if dtype != torch.float32:
        # All threads share the cache of cast weights, and each empties it, so replicas would change each other's bits.
        with torch.autocast(device.type, dtype, cache_enabled=device.type != "cpu"):
            yield
    elif device.type == "cuda":
        conv = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        before, conv.fp32_precision = conv.fp32_precision, "ieee"
        try:
            yield
        finally:
            conv.fp32_precision = before
    else:
        yield


def to_device(images: torch.Tensor | np.ndarray, device: torch.device) -> torch.Tensor:
    """uint8 [B, H, W, 3] -> [B, 3, H, W] on `device`. Only the view changes, so it stays channels-last."""
    return torch.as_tensor(images).to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)


def loader_workers(device: torch.device) -> int:
    """How many processes should load images beside one that computes on `device`."""
    cores = usable_cores()
    # On a CPU the network needs about ten times the loader's work, and a worker stalls the thread it displaces.
    return cores // 8 if device.type == "cpu" else min(8, cores - 1)


def tune_process(device: torch.device | str) -> None:
    """Set process-wide threads and allocation for speed. Jobs call this; importing never does."""
    device = torch.device(device)
    cv2.setNumThreads(0)  # images are handled side by side instead
    if "OMP_NUM_THREADS" not in os.environ:
        # The same for every job, whatever data.workers says, since the number of threads changes the last bits.
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores() - loader_workers(device)))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large freed blocks back to the system, so each step would fault its activations in afresh.
        trim_threshold, top_pad, mmap_max = -1, -2, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(top_pad, 2**26)  # The size of a thread's own heap, which is otherwise handed back whole.
        libc.mallopt(trim_threshold, 2**31 - 1)
