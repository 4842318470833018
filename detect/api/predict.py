"""Predicting on files: images, folders and video in, drawn copies and JSON out."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np

from detect.config import Overrides
from detect.device import tune_process, usable_cores
from detect.engine.run_folder import new_folder
from detect.errors import DetectError
from detect.images import IMAGE_SUFFIXES, walk
from detect.inference.detector import Detector, Prediction
from detect.inference.inputs import in_batches
from detect.inference.outputs import OutputFolder, appearing, json_list
from detect.inference.video import VIDEO_SUFFIXES, Video, write_video
from detect.terminal import console, track

_KEPT_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".jfif": "JPEG", ".png": "PNG", ".webp": "WEBP"}  # the rest: PNG
_WHOLE_VIDEO = 0.9  # of the frames that a file states, which can be an estimate


@dataclass
class Summary:
    score_threshold: float
    out: Path | None  # the folder of drawn copies
    json: Path
    images: int = 0
    frames: int = 0
    objects: int = 0
    unreadable: list[str] = field(default_factory=list)  # a line for each file, naming it


def predict_files(
    checkpoint: str | Path,
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    json: Path | None = None,
    score_threshold: float | None = None,
    tile: bool | int = False,
    overrides: Overrides | None = None,
) -> Summary:
    """Write drawn copies into `out` and every detection to `json`, which is by default beside them.

    With `json` alone nothing is drawn; with neither, `out` is a new folder in runs/.
    """
    names = _find_files(inputs, out)
    if json and json.exists() and (json.is_dir() or _is_among(json, [Path(checkpoint).expanduser(), *names])):
        raise DetectError(f"{json} is a folder or one of the inputs. Name another file for the JSON.")
    detector = Detector.load(checkpoint, overrides=overrides)
    tune_process(detector.device)
    predict = partial(detector.predict, score_threshold=score_threshold, tile=tile)
    predict([])  # refuses a bad setting before any folder is made
    if json is None:
        out = out or new_folder("predict")
        json = OutputFolder(out).free(Path("predictions.json"))
    summary = Summary(detector.postprocess_at(score_threshold).score_threshold, out, json)
    with json_list(json) as add:
        job = _Job(predict, names, OutputFolder(out) if out else None, add, summary)
        for are_videos, paths in groupby(names, lambda path: path.suffix.lower() in VIDEO_SUFFIXES):
            (job.videos if are_videos else job.images)(list(paths))
        if not summary.images + summary.frames:
            raise DetectError("None of the inputs could be read.")
    return summary


def _find_files(inputs: Sequence[Path], out: Path | None) -> dict[Path, Path]:
    """Each file once, in order, with its drawn copy's name. A folder's copies keep its layout."""
    names: dict[Path, Path] = {}
    results = out.resolve() if out else None
    for given in inputs:
        if not given.is_dir():
            names.setdefault(given, Path(given.name))
            continue
        found = False
        for parent, folders, files in walk(given):
            folders[:] = [name for name in folders if Path(parent, name).resolve() != results]
            for path in (Path(parent, name) for name in files):
                if path.suffix.lower() in IMAGE_SUFFIXES or path.suffix.lower() in VIDEO_SUFFIXES:
                    names.setdefault(path, path.relative_to(given))
                    found = True
        if not found:
            console.print(f"{given} holds no image or video.", style="yellow")
    if not names:
        raise DetectError("There is no image or video to look at.")
    return names


def _is_among(path: Path, files: list[Path]) -> bool:
    return any(file.exists() and path.samefile(file) for file in files)


@dataclass(frozen=True)
class _Job:
    predict: Callable[..., Iterator[Prediction]]
    names: dict[Path, Path]
    folder: OutputFolder | None
    add: Callable[[Any], None]
    summary: Summary

    def images(self, paths: list[Path]) -> None:
        results = self.predict(track(paths, "images", len(paths)), on_error=self._skip)
        for found, content in _side_by_side(lambda found: (found, self._encode(found)), results):
            assert found.path is not None
            copy = None
            if self.folder:
                name = self.names[found.path]
                copy = self.folder.free(name if name.suffix.lower() in _KEPT_FORMATS else name.with_suffix(".png"))
                with appearing(copy) as file:
                    file.write_bytes(content)
            self._record(found, found.path, copy)
            self.summary.images += 1

    def videos(self, paths: list[Path]) -> None:
        for path in paths:
            try:
                if not path.is_file():
                    raise DetectError(f"{path}: the video is missing.")
                video = Video(path)
            except DetectError as error:
                self._skip(error)
                continue
            before = self.summary.frames
            self._video(video)
            if (count := self.summary.frames - before) < int(_WHOLE_VIDEO * video.length):
                self._skip(DetectError(f"{path}: only {count} of its {video.length} frames could be read."))

    def _video(self, video: Video) -> None:
        copy = self.folder.free(self.names[video.path].with_suffix(".mp4")) if self.folder else None
        frames = track(video, video.path.name, video.length or None)

        def recorded(frames: Iterator[np.ndarray]) -> Iterator[Prediction]:
            for index, found in enumerate(self.predict(frames)):
                self._record(found, video.path, copy, frame=index)
                self.summary.frames += 1
                yield found

        if copy is None:
            for _ in recorded(frames):
                pass
            return
        searched, shown = _both(frames)
        pairs = zip(recorded(searched), shown, strict=False)
        with appearing(copy) as file:
            write_video(file, _side_by_side(lambda pair: np.asarray(pair[0].draw(pair[1])), pairs), video.rate)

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
        console.print(str(error).encode(errors="backslashreplace").decode(), style="yellow")


def _side_by_side(work: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[Any]:
    return (result for batch in in_batches(work, items, min(4, usable_cores())) for result in batch)


def _both(frames: Iterator[np.ndarray]) -> tuple[Iterator[np.ndarray], Iterator[np.ndarray]]:
    """The frames, and the same again behind them. itertools.tee would hold on to 57 at a time."""
    waiting: deque[np.ndarray] = deque()

    def ahead() -> Iterator[np.ndarray]:
        for frame in frames:
            waiting.append(frame)
            yield frame

    return ahead(), (waiting.popleft() for _ in repeat(None))
