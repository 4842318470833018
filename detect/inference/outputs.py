"""Where `detect predict` writes: under names that are free, and never half a file."""

import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from detect.errors import DetectError
from detect.utils.files import written_aside
from detect.utils.folders import record_output

_INCOMPLETE_END, _COMPLETE_END = b', "incomplete": true}\n]\n', b"}\n]\n"
_KEPT_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".jfif": "JPEG", ".png": "PNG", ".webp": "WEBP"}  # the rest: PNG


class Picture(NamedTuple):
    """An image file that is yet to be written."""

    name: Path
    content: bytes

    @staticmethod
    def of(image: Image.Image, name: Path, quality: int = 90) -> "Picture":
        name, buffer = name if name.suffix.lower() in _KEPT_FORMATS else name.with_suffix(".png"), io.BytesIO()
        image.save(buffer, _KEPT_FORMATS[name.suffix.lower()], quality=quality, compress_level=1)
        return Picture(name, buffer.getvalue())


class OutputFolder:
    """Hands out names that no file has, so nothing in the folder is replaced, be it an input or an earlier result."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._tried: Counter[Path] = Counter()

    def free(self, name: Path) -> Path:
        """`name` under the root, or else the first of NAME-2, NAME-3 ... that is free. Write it before asking again."""
        path = wanted = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(path):
            self._tried[name] += 1
            path = wanted.with_stem(f"{wanted.stem}-{self._tried[name] + 1}")
        return path

    def save(self, picture: Picture) -> Path:
        path = self.free(picture.name)
        with drawn_copy(path) as file:
            file.write_bytes(picture.content)
        return path


@contextmanager
def drawn_copy(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` if all goes well, and is recorded so that it is never taken for data."""
    # The name is short, and keeps the suffix, from which video writers take their format.
    with written_aside(path, f".partial-{os.getpid()}{path.suffix}") as partial:
        yield partial
        record_output(path, partial.stat().st_size)


class JsonList:
    """A JSON list of objects, one a line, that is valid on disk after each is added.

    Until the list is finished, its last object holds `"incomplete": true`, and any earlier file at `target` stays.
    """

    def __init__(self, target: Path) -> None:
        self.target = target
        self.path = OutputFolder(target.parent).free(Path(target.name))  # where the list is now
        self.count = 0
        self._end = 0  # where the last object's closing brace belongs

    @contextmanager
    def writing(self) -> Iterator[Callable[[dict[str, Any]], None]]:
        """A function that adds an object. Leaving the block without an error finishes the list."""
        try:
            with self.path.open("xb", buffering=0) as self._file:
                try:
                    yield self._add
                except BaseException:
                    self._write_end(_INCOMPLETE_END if self.count else b"")
                    raise
                self._write_end(_COMPLETE_END)
        finally:
            if not self.count:
                self.path.unlink(missing_ok=True)
        self.path = self.path.replace(self.target)

    def _add(self, item: dict[str, Any]) -> None:
        text = ("},\n" if self.count else "[\n") + json.dumps(item, ensure_ascii=False).removesuffix("}")
        content = text.encode(errors="backslashreplace")
        self._file.seek(self._end)
        if self._file.write(content + _INCOMPLETE_END) < len(content) + len(_INCOMPLETE_END):
            raise DetectError(f"Could not write all of {self.path}. Is the disk full?")
        self._end, self.count = self._end + len(content), self.count + 1

    def _write_end(self, end: bytes) -> None:
        """The file has been this long before, so this needs no new room on a full disk."""
        self._file.seek(self._end)
        self._file.write(end)
        self._file.truncate()
