"""Taking each image and video frame of `detect predict` to all its outputs."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import repeat, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detect.errors import DetectError
from detect.inference.counts import CountTable
from detect.inference.crops import cut_out
from detect.inference.outputs import OutputFolder, Picture, drawn_copy
from detect.inference.prediction import Prediction
from detect.inference.video import Video, write_video
from detect.loading.inputs import in_batches
from detect.utils.cores import usable_cores
from detect.utils.images import has_more_pages, read_image
from detect.utils.stopping import StopRequest
from detect.utils.terminal import console, track
from detect.utils.text import printable

if TYPE_CHECKING:
    from detect.api.prelabel import Prelabels

_PAGED_SUFFIXES = (".tif", ".tiff", ".gif", ".webp", ".avif")


@dataclass
class Summary:
    score_threshold: float
    out: Path | None  # the folder of drawn copies and crops, or of the data set
    json: Path | None
    images: int = 0
    frames: int = 0
    objects: int = 0
    unreadable: list[str] = field(default_factory=list)  # a line for each file, naming it
    passed_over: list[Path] = field(default_factory=list)  # files in the folders that are no image or video we read
    first_page_only: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class PredictJob:
    predict: Callable[..., Iterator[Prediction]]
    names: dict[Path, Path]
    folder: OutputFolder | None
    crops: bool
    add: Callable[[Any], None]
    counts: CountTable | None
    prelabels: "Prelabels | None"
    summary: Summary
    stop: StopRequest

    def images(self, paths: list[Path]) -> None:
        results = self.predict(track(paths, "images", len(paths)), on_error=self._skip)
        for found, pictures in _side_by_side(lambda found: (found, self._pictures(found)), results):
            self.stop.check()
            assert found.path is not None
            if found.path.suffix.lower() in _PAGED_SUFFIXES and has_more_pages(found.path):
                self.summary.first_page_only.append(found.path)
            if self.prelabels:
                found = self.prelabels.add(found)
            saved = self._save(pictures)
            self._record(found, found.path, saved[0] if saved else None, saved[1:])
            self.summary.images += 1

    def videos(self, paths: list[Path]) -> None:
        for path in paths:
            self.stop.check()
            try:
                video = Video(path)
            except DetectError as error:
                self._skip(error)
                continue
            self._video(video)
            try:
                video.check_whole()
            except DetectError as error:
                self._skip(error)

    def _video(self, video: Video) -> None:
        name = self.names[video.path].with_suffix(".mp4")
        copy = self.folder.free(name) if self.folder else None
        # A stop ends the frames early rather than raising, so that the drawn video is closed whole.
        frames = takewhile(lambda _: not self.stop.number, video.numbered())
        searched, waiting = _both(track(frames, video.path.name, video.length or None))

        def recorded() -> Iterator[tuple[Prediction, np.ndarray]]:
            for found, (number, frame) in zip(self.predict(frame for _, frame in searched), waiting, strict=False):
                cut = cut_out(found, frame, Path(f"{name.stem}_{number:06}.jpg")) if self.crops else []
                self._record(found, video.path, copy, self._save(cut), frame=number)
                self.summary.frames += 1
                yield found, frame

        if copy is None:
            deque(recorded(), maxlen=0)
        else:
            with drawn_copy(copy) as file:
                drawn = _side_by_side(lambda pair: np.asarray(pair[0].draw(pair[1])), recorded())
                write_video(file, drawn, video.rate)
        self.stop.check()

    def _pictures(self, found: Prediction) -> list[Picture]:
        """An image's drawn copy, and then its crops."""
        if self.folder is None or found.path is None:
            return []
        name, pixels = self.names[found.path], read_image(found.path, found.pixel_range)
        return [Picture.of(found.draw(pixels), name), *(cut_out(found, pixels, name) if self.crops else ())]

    def _save(self, pictures: list[Picture]) -> list[Path]:
        return [self.folder.save(picture) for picture in pictures] if self.folder else []

    def _record(self, found: Prediction, path: Path, copy: Path | None, crops: list[Path], **more: int) -> None:
        record = {"file": str(path), **more, **({"drawn": str(copy)} if copy else {}), **found.to_json()}
        for detection, crop in zip(record["detections"], crops, strict=False):
            detection["crop"] = str(crop)
        self.add(record)
        if self.counts:
            self.counts.add(path, more.get("frame"), found.names)
        self.summary.objects += len(found)

    def _skip(self, error: DetectError) -> None:
        self.summary.unreadable.append(str(error))
        console.print(printable(str(error)), style="yellow")


def _side_by_side(work: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[Any]:
    return (result for batch in in_batches(work, items, min(4, usable_cores())) for result in batch)


def _both(items: Iterator[Any]) -> tuple[Iterator[Any], Iterator[Any]]:
    """The items, and the same again behind them. itertools.tee would hold on to 57 frames at a time."""
    waiting: deque[Any] = deque()

    def ahead() -> Iterator[Any]:
        for item in items:
            waiting.append(item)
            yield item

    return ahead(), (waiting.popleft() for _ in repeat(None))
