"""Reading and writing video, a frame at a time, through the FFmpeg inside OpenCV and PyAV."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detect.errors import DetectError
from detect.utils.text import counted, first_few

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".asf", ".flv", ".ogv", ".vob", ".mxf"}
    | {".ts", ".mts", ".m2ts", ".3gp", ".3g2", ".mjpeg", ".h264", ".hevc"}
)
_MOST_BAD_IN_A_ROW = 250  # A read fails alike at a damaged frame and at the end, so the end is this many failures.
_WHOLE = 0.9  # of the frames that a file states, which can be an estimate
_USUAL_RATE = 25.0  # for a file that states none
# OpenCV converts colours as BT.601 does. Unless a large video says so, players take it for BT.709.
_ENCODING = {"preset": "superfast", "colorspace": "smpte170m", "color_range": "tv"}


class Video:
    """A video file's frames, as upright uint8 RGB [H, W, 3]. It can be gone through once."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise DetectError(f"{path}: the video is missing.")
        self.path, self.frames_read = path, 0
        self._capture = cv2.VideoCapture(_name(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # phones store their video sideways
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if math.isfinite(rate) and rate > 0 else _USUAL_RATE
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))  # as stated: 0, or an estimate, at times
        self.lost: list[int] = []  # the frames so far that could not be decoded
        self._frames = self._read()
        if (first := next(self._frames, None)) is None:
            raise DetectError(f"{path}: the video cannot be read.")
        self._frames = chain([first], self._frames)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (frame for _, frame in self._frames)

    def numbered(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each frame with its place in the file, from 0. Damaged frames are passed over, and added to `lost`."""
        return self._frames

    def check_whole(self) -> None:
        """Once it has been gone through, raise DetectError if any of it could not be read."""
        if self.lost:
            frames = first_few([str(number) for number in self.lost], 10)
            raise DetectError(f"{self.path}: {counted(len(self.lost), 'frame')} could not be read: {frames}.")
        if self.frames_read < int(_WHOLE * self.length):
            raise DetectError(f"{self.path}: only {self.frames_read} of its {self.length} frames could be read.")

    def _read(self) -> Iterator[tuple[int, np.ndarray]]:
        expected = 0
        try:
            for number in count():
                present, frame = self._capture.read()
                if present:
                    self.lost += range(expected, number)
                    self.frames_read, expected = self.frames_read + 1, number + 1
                    yield number, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                elif number - expected >= _MOST_BAD_IN_A_ROW:
                    return
        finally:
            self._capture.release()


def write_video(path: Path, frames: Iterable[np.ndarray], rate: float) -> None:
    """Write uint8 RGB `frames` of one size to the .mp4 file `path`, as H.264, which every browser plays."""
    import av  # OpenCV's FFmpeg has no H.264 encoder, and its VP9 is thirty times slower.

    try:
        with av.open(_name(path), "w", "mp4", options={"movflags": "+faststart"}) as file:
            stream: Any = file.add_stream("libx264", Fraction(rate).limit_denominator(1001), _ENCODING)
            codec = stream.codec_context
            for number, frame in enumerate(frames):
                # The codec needs even sides.
                even = cv2.copyMakeBorder(frame, 0, frame.shape[0] % 2, 0, frame.shape[1] % 2, cv2.BORDER_REPLICATE)
                if not number:
                    codec.height, codec.width = even.shape[:2]
                    codec.thread_type = "FRAME"  # so that encoding goes on while the next frames are searched
                planes: Any = cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420)
                file.mux(stream.encode(av.VideoFrame.from_numpy_buffer(planes, "yuv420p")))
            file.mux(stream.encode())
    except av.FFmpegError as error:
        raise DetectError(f"Could not write a video in {path.parent}: {error.strerror}.") from error


def _name(path: Path) -> str:
    """Absolute, so that FFmpeg never takes a name with a colon for an address."""
    name = str(path.absolute())
    if name != name.encode(errors="replace").decode():  # OpenCV would crash
        raise DetectError(f"{path}: a video's path must be valid Unicode. Rename it.")
    return name
