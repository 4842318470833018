"""From whatever a caller passes to a Detector to single images, read a little ahead of the network."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from detect.errors import DetectError
from detect.inference.video import VIDEO_SUFFIXES, Video
from detect.loading.inputs import in_batches
from detect.utils.images import as_array, list_images
from detect.utils.pixels import PixelRange

Loaded = TypeVar("Loaded")
OnError = Callable[[DetectError], None]


class Source(NamedTuple):
    """One image, and where it came from."""

    image: Path | np.ndarray | DetectError  # an error stands for a part of a video that cannot be read
    path: Path | None = None
    frame: int | None = None


def sources_in(images: Any, pixel_range: PixelRange) -> Iterator[Source]:
    """Each image in an image, a folder, a video, a batch, or an iterable of those."""
    is_single = isinstance(images, str | bytes) or not isinstance(images, Iterable) or getattr(images, "ndim", 4) != 4
    for image in [images] if is_single else images:
        source = single_source(image, pixel_range)
        if source.path and source.path.is_dir():
            yield from (Source(path, path) for path in list_images(source.path))
        elif source.path and source.path.suffix.lower() in VIDEO_SUFFIXES:
            yield from _frames(source.path)
        else:
            yield source


def single_source(image: Any, pixel_range: PixelRange) -> Source:
    """Images are read ahead on other threads, by when the caller may have closed this one or reused its buffer."""
    if isinstance(image, str | os.PathLike):
        path = Path(os.path.expanduser(image))  # noqa: PTH111 (pathlib's raises on a file named "~x.jpg")
        return Source(path, path)
    return Source(as_array(image, deep_colour=pixel_range != "format_1"))


def load_batches(
    read: Callable[[Any], Loaded], sources: Iterator[Source], batch_size: int, on_error: OnError | None
) -> Iterator[list[tuple[Source, Loaded]]]:
    """Batches of (source, `read(source.image)`), without what could not be read. None is empty."""

    def attempt(source: Source) -> tuple[Source, Loaded] | DetectError:
        try:
            return source.image if isinstance(source.image, DetectError) else (source, read(source.image))
        except DetectError as error:
            return error

    for batch in in_batches(attempt, sources, batch_size):
        for error in batch:
            if isinstance(error, DetectError):
                if on_error is None:
                    raise error
                on_error(error)
        if loaded := [item for item in batch if not isinstance(item, DetectError)]:
            yield loaded


def _frames(path: Path) -> Iterator[Source]:
    try:
        video = Video(path)
        yield from (Source(frame, path, number) for number, frame in video.numbered())
        video.check_whole()
    except DetectError as error:
        yield Source(error, path)
