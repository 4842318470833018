"""Predicting on files: images, folders and video in, drawn copies and JSON out."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, repeat, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from detect.errors import DetectError
from detect.inference.detector import Detector
from detect.inference.outputs import JsonList, OutputFolder, drawn_copy
from detect.inference.prediction import Prediction
from detect.inference.video import VIDEO_SUFFIXES, Video, write_video
from detect.loading.inputs import in_batches
from detect.utils.cores import usable_cores
from detect.utils.folders import new_folder, walk
from detect.utils.images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES, has_more_pages
from detect.utils.overwriting import PREDICTIONS, guard_output
from detect.utils.stopping import Stopped, StopRequest, catch_stops
from detect.utils.terminal import console, track
from detect.utils.text import counted, first_few, printable, tally_suffixes

_PAGED_SUFFIXES = (".tif", ".tiff", ".gif", ".webp", ".avif")
_KEPT_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".jfif": "JPEG", ".png": "PNG", ".webp": "WEBP"}  # the rest: PNG


@dataclass
class Summary:
    score_threshold: float
    out: Path | None  # the folder of drawn copies
    json: Path
    images: int = 0
    frames: int = 0
    objects: int = 0
    unreadable: list[str] = field(default_factory=list)  # a line for each file, naming it
    passed_over: list[Path] = field(default_factory=list)  # files in the folders that are no image or video we read
    first_page_only: list[Path] = field(default_factory=list)


def predict_files(
    checkpoint: str | Path,
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    json: Path | None = None,
    score_threshold: float | None = None,
    tile: bool | int = False,
    runtime: str = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Summary:
    """Write drawn copies into `out` and every detection to `json`, which is by default beside them.

    With `json` alone nothing is drawn; with neither, `out` is a new folder in runs/.
    """
    names, passed_over = _find_files(inputs)
    if json:
        guard_output(json, PREDICTIONS, [Path(checkpoint).expanduser(), *names])
    detector = Detector.load(checkpoint, overrides=overrides, runtime=runtime)
    detector.model.tune_process()
    predict = partial(detector.predict, score_threshold=score_threshold, tile=tile)
    predict([])  # refuses a bad setting before any folder is made
    if json is None:
        out = out or new_folder("predict")
        json = OutputFolder(out).free(Path("predictions.json"))
    summary = Summary(detector.threshold_for(score_threshold), out, json, passed_over=passed_over)
    records = JsonList(json)
    try:
        with catch_stops() as stop, records.writing() as add:
            job = _Job(predict, names, OutputFolder(out) if out else None, add, summary, stop)
            for are_videos, paths in groupby(names, lambda path: path.suffix.lower() in VIDEO_SUFFIXES):
                (job.videos if are_videos else job.images)(list(paths))
            if not records.count:
                raise DetectError("None of the inputs could be read.")
    except (DetectError, OSError, KeyboardInterrupt) as error:
        if not records.count:
            raise
        kept = (
            f"The detections in the first {records.count:,} images and frames are in {records.path}, marked incomplete."
        )
        if isinstance(error, KeyboardInterrupt):
            raise Stopped(getattr(error, "number", 2), f"Stopped. {kept}") from None
        raise DetectError(f"{error}\n{kept}") from error
    return summary


def _find_files(inputs: Sequence[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Each file once, in order, with its drawn copy's name; and the other files. A folder's copies keep its layout."""
    names: dict[Path, Path] = {}
    others = []
    for given in inputs:
        if not given.is_dir():
            names.setdefault(given, Path(given.name))
            continue
        found = False
        for path in (Path(parent, name) for parent, _, files in walk(given) for name in files):
            if path.suffix.lower() in IMAGE_SUFFIXES or path.suffix.lower() in VIDEO_SUFFIXES:
                names.setdefault(path, path.relative_to(given))
                found = True
            else:
                others.append(path)
        if not found:
            console.print(f"{given} holds no image or video.", style="yellow")
    if not names:
        raise DetectError(" ".join(["There is no image or video to look at.", *describe_passed_over(others)]))
    return names, others


def describe_passed_over(paths: list[Path]) -> list[str]:
    """A line on the pictures among `paths`, whose formats are not read, and one on the other files."""
    lines = []
    if pictures := [str(path) for path in paths if path.suffix.lower() in OTHER_IMAGE_SUFFIXES]:
        count = counted(len(pictures), "picture")
        lines.append(f"Passed over {count} in a format that is not read ({first_few(pictures)}). Save them as JPEG.")
    if others := [path.suffix.lower() for path in paths if path.suffix.lower() not in OTHER_IMAGE_SUFFIXES]:
        lines.append(f"Passed over {counted(len(others), 'file')} of other kinds: {tally_suffixes(others)}.")
    return lines


@dataclass(frozen=True)
class _Job:
    predict: Callable[..., Iterator[Prediction]]
    names: dict[Path, Path]
    folder: OutputFolder | None
    add: Callable[[Any], None]
    summary: Summary
    stop: StopRequest

    def images(self, paths: list[Path]) -> None:
        results = self.predict(track(paths, "images", len(paths)), on_error=self._skip)
        for found, content in _side_by_side(lambda found: (found, self._encode(found)), results):
            self.stop.check()
            assert found.path is not None
            if found.path.suffix.lower() in _PAGED_SUFFIXES and has_more_pages(found.path):
                self.summary.first_page_only.append(found.path)
            copy = None
            if self.folder:
                name = self.names[found.path]
                copy = self.folder.free(name if name.suffix.lower() in _KEPT_FORMATS else name.with_suffix(".png"))
                with drawn_copy(copy) as file:
                    file.write_bytes(content)
            self._record(found, found.path, copy)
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
                self._record(found, video.path, copy, frame=number)
                self.summary.frames += 1
                yield found, frame

        if copy is None:
            deque(recorded(), maxlen=0)
        else:
            with drawn_copy(copy) as file:
                drawn = _side_by_side(lambda pair: np.asarray(pair[0].draw(pair[1])), recorded())
                write_video(file, drawn, video.rate)
        self.stop.check()

    def _encode(self, found: Prediction) -> bytes:
        if self.folder is None or found.path is None:
            return b""
        buffer = io.BytesIO()
        found.draw().save(buffer, _KEPT_FORMATS.get(found.path.suffix.lower(), "PNG"), quality=90, compress_level=1)
        return buffer.getvalue()

    def _record(self, found: Prediction, path: Path, copy: Path | None, **more: int) -> None:
        self.add({"file": str(path), **more, **({"drawn": str(copy)} if copy else {}), **found.to_json()})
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
