"""One picture of some labelled images, each beside what augmentation makes of it."""

import numpy as np
from PIL import Image, ImageDraw

from detect.errors import DetectError
from detect.loading.augment import Augment
from detect.structures.table import AnnotationTable
from detect.utils.drawing import draw_boxes, font_for

_CELL, _GAP, _CAPTION = 320, 8, 20
_COLUMNS, _IMAGES = 4, 12
_MAX_TEXTS = 30  # More labels than this would hide the picture; the colours still tell classes apart.


def contact_sheet(table: AnnotationTable, augment: Augment, seed: int = 0) -> Image.Image:
    """Up to 12 images of a training table, as labelled and as augmented."""
    cells: list[tuple[str, Image.Image]] = []
    for index in _choose(table, seed):
        rows = table.rows(index)
        boxes, labels = table.boxes[rows], table.labels[rows]
        try:
            image, size = augment.read(table.image(index), table.size(index))
        except DetectError:
            cells += [(text, Image.new("RGB", (1, 1))) for text in (table.path(index).name, "cannot be decoded")]
            continue
        changed, moved, kept, _ = augment(image, size, boxes, seed + index)
        cells.append((table.path(index).name, _cell(image, boxes / np.tile(size, 2), labels, table)))
        cells.append(("augmented", _cell(changed, moved / np.tile(changed.shape[1::-1], 2), labels[kept], table)))

    across, down = _CELL + _GAP, max(cell.height for _, cell in cells) + _CAPTION + _GAP
    sheet = Image.new("RGB", (_COLUMNS * across + _GAP, -(-len(cells) // _COLUMNS) * down + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (caption, cell) in enumerate(cells):
        x, y = _GAP + number % _COLUMNS * across, _GAP + number // _COLUMNS * down
        text = " ".join(caption.encode(errors="replace").decode().split())[:42]
        pen.text((x, y), text, fill="black", font=font_for(text, 13))
        sheet.paste(cell, (x, y + _CAPTION))
    return sheet


def _choose(table: AnnotationTable, seed: int) -> list[int]:
    """An image of each class, the rarest first, and then others at random."""
    random = np.random.default_rng(seed)
    owners, counts = table.owners(), np.bincount(table.labels)
    rarest = [label for label in np.argsort(counts, kind="stable") if counts[label]][:_IMAGES]
    images = [int(random.choice(owners[table.labels == label])) for label in rarest]
    return list(dict.fromkeys(images + random.permutation(len(table))[:_IMAGES].tolist()))[:_IMAGES]


def _cell(pixels: np.ndarray, fractions: np.ndarray, labels: np.ndarray, table: AnnotationTable) -> Image.Image:
    """Scale first and draw after, so that lines and letters are sharp."""
    scale = _CELL / max(pixels.shape[:2])
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    texts = [table.classes[label] if len(labels) <= _MAX_TEXTS else "" for label in labels]
    return draw_boxes(Image.fromarray(pixels).resize(size), fractions * np.tile(size, 2), texts, labels)
