"""Image files as upright 8-bit RGB, the same for training and prediction."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from detect.errors import DetectError

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"})

_ORIENTATION_TAG = 0x0112
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    """An image's size as stored, and its EXIF orientation: 1 is upright, and 5 to 8 swap the sides."""

    width: int
    height: int
    orientation: int


def read_image(source: ImageSource) -> np.ndarray:
    """Return a file, a PIL image or an RGB array as upright uint8 RGB, [H, W, 3]."""
    return _read(source, None)[0]


def read_reduced(source: ImageSource, at_least: tuple[int, int]) -> tuple[np.ndarray, tuple[int, int]]:
    """Like `read_image`, but decode a JPEG at 1/2, 1/4 or 1/8 size if that still covers `at_least` (width, height).

    Returns the pixels and the full upright (width, height).
    """
    return _read(source, at_least)


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read an image's size and orientation without decoding it."""
    with _opened(path) as image:
        # Pillow reports a TIFF's size after turning it.
        tags = getattr(image, "tag_v2", None)
        width, height = (tags[256], tags[257]) if tags else image.size
        return Header(width, height, _orientation(image))


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or left behind by an operating system."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")


def walk(folder: str | os.PathLike[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """`os.walk`, sorted and without junk. It follows symbolic links, except those that lead back up."""
    above: dict[str, tuple[str, ...]] = {}
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        chain = above.pop(parent, ())
        if any(Path(visited).is_relative_to(real) for visited in chain):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not is_junk(name))
        above.update((os.path.join(parent, name), (*chain, real)) for name in folders)  # noqa: PTH118
        yield parent, folders, sorted(name for name in files if not is_junk(name))


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image file in or below `folder`, sorted."""
    paths = (Path(parent, name) for parent, _, files in walk(folder) for name in files)
    return sorted((path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES), key=lambda path: path.parts)


def _read(source: ImageSource, at_least: tuple[int, int] | None) -> tuple[np.ndarray, tuple[int, int]]:
    if isinstance(source, np.ndarray):
        pixels = _from_array(source)
    elif isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", "") or "PIL image"):
            pixels = _decode(source, _orientation(source))
    else:
        with _opened(source) as image:
            orientation = _orientation(image)
            if at_least is not None and image.format in ("JPEG", "MPO"):
                step = -1 if orientation > 4 else 1
                full_width, full_height = image.size[::step]
                width, height = at_least[::step]
                image.draft(None, (max(width, 1), max(height, 1)))
                return _decode(image, orientation), (full_width, full_height)
            pixels = _decode(image, orientation)
    return pixels, (pixels.shape[1], pixels.shape[0])


@cache
def _formats() -> tuple[str, ...]:
    # Content decides the format, not the suffix. Leave out decoders that run other programs, such as EPS.
    Image.init()
    return tuple(name for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM") if name in Image.OPEN)


@contextmanager
def _explained(name: object) -> Iterator[None]:
    # Pillow warns of large photos and of flaws in metadata, neither of which matters here. The filter stays, since
    # images are read on several threads, where catch_warnings can leave anyone's filters in any state.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        yield
    except FileNotFoundError:
        raise DetectError(f"{name}: the image is missing.") from None
    except UnidentifiedImageError:
        raise DetectError(f"{name}: not a JPEG, PNG, WebP, BMP, TIFF, GIF or AVIF image.") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise DetectError(f"{name}: over the limit of {limit} megapixels. Scale it down or cut it up.") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise DetectError(f"{name}: the image cannot be read ({error}).") from None


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    with _explained(path), Image.open(os.fspath(path), formats=_formats()) as image:
        yield image


def _orientation(image: Image.Image) -> int:
    try:
        # The PNG class's own getexif decodes the whole image.
        value = Image.Image.getexif(image).get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError, struct.error):
        return 1  # Viewers show a photo with broken EXIF as it is stored.
    return int(value) if value in _UPRIGHT else 1


def _decode(image: Image.Image, orientation: int) -> np.ndarray:
    image.load()
    if orientation != 1 and image.format != "TIFF":  # Pillow turns a TIFF as it loads it.
        image = image.transpose(_UPRIGHT[orientation])
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white.
        return _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _from_array(pixels: np.ndarray) -> np.ndarray:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channels not in (1, 3, 4) or not pixels.size or pixels.dtype.kind not in "buif":
        raise DetectError(f"An image array must be [height, width, 3] RGB, not {pixels.dtype} {list(pixels.shape)}.")
    if pixels.dtype != np.uint8:
        # Floats may run to 1, and 12-bit cameras store their values in 16 bits.
        ranges = (255, 4095, 65535) if pixels.dtype.kind in "ui" else (1, 255, 4095, 65535)
        values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0).clip(min=0)
        peak = float(values.max())
        white = next((top for top in ranges if peak <= top * 1.001), peak)
        pixels = (values * (255 / white)).round().clip(max=255).astype(np.uint8)
    if channels == 3:
        return np.ascontiguousarray(pixels)
    return _decode(Image.fromarray(pixels if channels == 4 else pixels.reshape(pixels.shape[:2])), 1)
