"""The annotation table: every image and box of one split, whatever format they came in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

MIN_SIDE = 2.0  # Pixels. A smaller box is a slip of the mouse, and its log-size target is huge.
DECIMALS = 9  # Rounding to this many undoes the error of adding a width to a corner and taking it off again.
_ROW_COLUMNS = ("boxes", "labels", "difficult", "crowd", "areas", "remainders")


def offsets_of(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """[N] lengths -> [N+1] positions at which each run starts, and the last ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The concatenation of `arange(start, start + count)` for each pair."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


@dataclass(frozen=True, eq=False)
class Texts:
    """Strings in two arrays. Reading a list of them writes reference counts, so each forked worker would copy it."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> Texts:
        encoded = [text.encode(errors="surrogatepass") for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets_of([len(text) for text in encoded]))

    def __getitem__(self, index: SupportsIndex) -> str:
        index = range(len(self.offsets) - 1)[index]
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes().decode(errors="surrogatepass")

    def tolist(self) -> list[str]:
        data, offsets = self.data.tobytes(), self.offsets.tolist()
        return [data[a:b].decode(errors="surrogatepass") for a, b in zip(offsets, offsets[1:], strict=False)]

    def select(self, indices: np.ndarray) -> Texts:
        texts = self.tolist()
        return Texts.of(texts[index] for index in indices.tolist())


@dataclass(frozen=True, eq=False)
class AnnotationTable:
    """N images and their M boxes. Image `i` owns the rows `offsets[i]:offsets[i + 1]`."""

    classes: tuple[str, ...]
    names: Texts  # [N] ids: a COCO file's own, or else the file's stem
    paths: Texts  # [N]
    sizes: np.ndarray  # int64 [N, 2] upright (width, height); 0 if undeclared and the image was not opened
    offsets: np.ndarray  # int64 [N + 1]
    boxes: np.ndarray  # float32 [M, 4] xyxy, 0-based pixels
    labels: np.ndarray  # int64 [M] in 0..C-1
    difficult: np.ndarray  # bool [M]
    crowd: np.ndarray  # bool [M]
    areas: np.ndarray  # float64 [M], for COCO's AP by size: the file's own, or else the box's
    remainders: np.ndarray  # float32 [M, 4] what float32 rounded off the boxes; see `exact_boxes`
    category_ids: tuple[int | str | None, ...] = ()  # [C] a COCO file's own, or empty
    integer_ids: bool = False  # whether the names were JSON numbers
    listed_classes: tuple[str, ...] = ()  # YOLO's names in the order of their ids, or empty
    fetch_image: Callable[[str], Any] | None = None  # from a path to its image, where the images are not files

    @classmethod
    def from_boxes(
        cls, classes: Sequence[str], sizes: Any, boxes: Sequence[Any], labels: Sequence[Any], paths: Sequence[Any] = ()
    ) -> AnnotationTable:
        """Make a table from one (width, height), one [K, 4] array of boxes and one [K] array of labels an image."""
        rows = np.concatenate([np.zeros((0, 4)), *(np.reshape(each, (-1, 4)) for each in boxes)])
        files = [str(path) for path in paths] or [f"{index:06}" for index in range(len(boxes))]
        return cls(
            classes=tuple(classes),
            names=Texts.of(Path(file).stem for file in files),
            paths=Texts.of(files),
            sizes=np.array(sizes, np.int64).reshape(-1, 2),
            offsets=offsets_of([len(each) for each in labels]),
            boxes=rows.astype(np.float32),
            labels=np.concatenate([[], *labels]).astype(np.int64),
            difficult=np.zeros(len(rows), bool),
            crowd=np.zeros(len(rows), bool),
            areas=(rows[:, 2:] - rows[:, :2]).prod(axis=1),
            remainders=(rows - rows.astype(np.float32)).astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def path(self, index: int) -> Path:
        return Path(self.paths[index])

    def image(self, index: int) -> Any:
        """What to decode for an image: its path, or an array."""
        return self.path(index) if self.fetch_image is None else self.fetch_image(self.paths[index])

    def size(self, index: int) -> tuple[int, int]:
        """An image's upright (width, height)."""
        width, height = self.sizes[index].tolist()
        return width, height

    def class_counts(self) -> np.ndarray:
        """[C] the boxes of each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    def name(self, index: int) -> str:
        return self.names[index]

    def rows(self, index: int) -> slice:
        index = range(len(self))[index]
        return slice(int(self.offsets[index]), int(self.offsets[index + 1]))

    def owners(self) -> np.ndarray:
        """[M] the image of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def select(self, indices: Sequence[int] | np.ndarray) -> AnnotationTable:
        """The given images (indices or a mask), in the given order."""
        chosen = np.arange(len(self))[np.asarray(indices)] if len(indices) else np.zeros(0, np.int64)
        counts = np.diff(self.offsets)[chosen]
        return replace(
            self._with_rows(ranges(self.offsets[chosen], counts), counts),
            names=self.names.select(chosen),
            paths=self.paths.select(chosen),
            sizes=self.sizes[chosen],
        )

    def exact_boxes(self) -> np.ndarray:
        """float64 [M, 4] the boxes as written. An IoU that is exactly on a threshold needs every digit."""
        return (self.boxes.astype(np.float64) + self.remainders).round(DECIMALS)

    def clipped_boxes(self) -> np.ndarray:
        """[M, 4] the boxes, cut to their images."""
        limits = np.where(self.sizes > 0, self.sizes, np.inf).astype(np.float32)
        return self.boxes.clip(0, np.tile(limits, 2)[self.owners()])

    def for_training(self) -> AnnotationTable:
        """Clip the boxes, and drop repeats and those with a side under 2 pixels. Scoring uses the table as it was."""
        boxes = self.clipped_boxes()
        return replace(self, boxes=boxes).select_rows(large_enough(boxes) & ~self.repeats())

    def select_rows(self, keep: np.ndarray) -> AnnotationTable:
        """Every image, with only the boxes of the [M] mask `keep`."""
        return self._with_rows(keep, np.bincount(self.owners()[keep], minlength=len(self)))

    def repeats(self) -> np.ndarray:
        """[M] whether an earlier row has the same image, class and box."""
        return self.first_equal_rows() != np.arange(len(self.boxes))

    def first_equal_rows(self) -> np.ndarray:
        """[M] for each row, the first that has the same image, class and box."""
        cells = self.owners() * len(self.classes) + self.labels
        halves = np.ascontiguousarray(self.boxes + np.float32(0)).view(np.int64)  # adding 0 turns -0.0 into 0.0
        # Sorting one hash of each row is quick, and usually shows that there is nothing to compare.
        hashes = np.sort(cells * 0x2545F4914F6CDD1D + halves[:, 0] * 0x1B873593 + halves[:, 1])
        if np.diff(hashes).all():
            return np.arange(len(cells))
        _, firsts, places = np.unique(np.column_stack([cells, halves]), axis=0, return_index=True, return_inverse=True)
        return firsts[places.ravel()]

    def detection_limit(self, default: int) -> int:
        """Detections to keep an image: `default`, or the most objects in one image if that is more."""
        return max(default, int(np.diff(self.offsets).max(initial=0)))

    def _with_rows(self, rows: np.ndarray, counts: np.ndarray) -> AnnotationTable:
        return replace(self, offsets=offsets_of(counts), **{name: getattr(self, name)[rows] for name in _ROW_COLUMNS})


def large_enough(boxes: np.ndarray) -> np.ndarray:
    """[M, 4] -> [M] whether both sides reach `MIN_SIDE`, float32 rounding aside."""
    return np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]) >= MIN_SIDE - 1e-3


def concatenate(tables: Sequence[AnnotationTable]) -> AnnotationTable:
    """Join tables that share their classes. An image that several hold gets the boxes of them all, each once."""
    if len(tables) == 1:
        return tables[0]
    paths = [path for table in tables for path in table.paths.tolist()]
    names = [name for table in tables for name in table.names.tolist()]
    first_with = {path: index for index, path in reversed(list(enumerate(paths)))}
    kept = sorted(first_with.values())
    clash = len({names[index] for index in kept}) < len(kept)
    if clash:  # Detection files find an image by its name.
        names = [f"{number}/{name}" for number, table in enumerate(tables, 1) for name in table.names.tolist()]
    same_ids = len({table.category_ids for table in tables}) == 1
    joined = AnnotationTable(
        classes=tables[0].classes,
        names=Texts.of(names),
        paths=Texts.of(paths),
        offsets=offsets_of(np.concatenate([np.diff(table.offsets) for table in tables])),
        category_ids=tables[0].category_ids if same_ids else (),
        integer_ids=not clash and all(table.integer_ids for table in tables),
        listed_classes=tables[0].listed_classes,
        fetch_image=next((table.fetch_image for table in tables if table.fetch_image), None),
        **{name: np.concatenate([getattr(table, name) for table in tables]) for name in ("sizes", *_ROW_COLUMNS)},
    )
    if len(kept) == len(paths):
        return joined

    entries = joined.owners()
    owners = np.array([first_with[path] for path in paths], np.int64)[entries]
    order = np.argsort(owners, kind="stable")
    merged = joined._with_rows(order, np.bincount(owners, minlength=len(paths)))
    # A box that two sources share is one box. Repeats within one source stay, to be scored as written.
    entries = entries[order]
    return merged.select_rows(entries[merged.first_equal_rows()] == entries).select(kept)
