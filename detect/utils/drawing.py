"""Boxes and their labels, drawn on an image."""

import colorsys
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detect.errors import DetectError
from detect.utils.images import ImageSource, read_image

_MAX_LETTERS = 60
_GOLDEN_TURN = 0.381966  # Hues this far apart stay distinct for the longest run of classes.


def colour(index: int) -> tuple[int, int, int]:
    """The RGB colour of a class, the same in every picture."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + index * _GOLDEN_TURN) % 1, 0.85, (1.0, 0.9, 0.75)[index // 8 % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(image: ImageSource, boxes: Any, texts: Sequence[str], colour_indices: Any) -> Image.Image:
    """A copy of `image` with [K, 4] xyxy `boxes` outlined, each under its text (none if empty).

    Earlier boxes are drawn on top. Lines and letters scale with the image.
    """
    canvas = Image.fromarray(read_image(image))
    pen = ImageDraw.Draw(canvas)
    side = (canvas.width + canvas.height) / 2
    line, size = max(1, round(side / 300)), max(11, round(side / 45))
    corners = np.nan_to_num(np.asarray(boxes, np.float64)).reshape(-1, 2, 2)
    corners = np.sort(corners, axis=1).clip(0, (canvas.width - 1, canvas.height - 1)).round().astype(int)
    items = list(zip(corners.reshape(-1, 4).tolist(), texts, map(colour, map(int, colour_indices)), strict=True))[::-1]
    for box, _, fill in items:
        pen.rectangle(box, outline=fill, width=line)
    for (left, top, _, _), text, fill in items:  # After all the outlines, so that none crosses a label.
        if text := " ".join(text.split()):
            text = text if len(text) <= _MAX_LETTERS else f"{text[: _MAX_LETTERS - 12]}...{text[-9:]}"
            font = font_for(text, size)
            width, height = round(font.getlength(text)) + 2 * line + 2, round(size * 1.3)
            x, y = max(min(left, canvas.width - width), 0), top - height if top >= height else top
            pen.rectangle((x, y, x + width, y + height), fill=fill)
            ink = "black" if np.dot(fill, (0.299, 0.587, 0.114)) > 125 else "white"
            pen.text((x + line + 1, y + height / 2), text, fill=ink, font=font, anchor="lm")
    return canvas


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """A font of `size` pixels that can show `text`."""
    return _font(font_file(text), size)


def font_file(text: str) -> str:
    """The DejaVu Sans that comes with matplotlib; or, if it lacks some letters of `text`, the best system font."""
    return _font_file(frozenset(ord(c) for c in text if not c.isascii() and unicodedata.category(c)[0] != "C"))


@lru_cache(64)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@lru_cache(4096)
def _font_file(letters: frozenset[int]) -> str:
    package = find_spec("matplotlib")  # Importing it would double the time to a first drawn image.
    if package is None or package.origin is None:
        raise DetectError("Drawing needs matplotlib's font. Install with: pip install matplotlib")
    default = str(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    if not letters or letters <= _letters_of(default):
        return default
    best, wanted = default, letters | {ord("a"), ord("0")}
    for file in _system_fonts():
        if len(wanted & _letters_of(file)) > len(wanted & _letters_of(best)):
            best = file
        if wanted <= _letters_of(best):
            break
    return best


@cache
def _system_fonts() -> list[str]:
    from matplotlib import font_manager

    # The last-resort font "has" every letter, as an empty box. Short names tend to be the regular weights.
    files = [file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower()]
    return sorted(files, key=lambda file: ("regular" not in file.lower(), len(Path(file).name), file))


@lru_cache(512)
def _letters_of(file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap()) if font.scalable else frozenset()
