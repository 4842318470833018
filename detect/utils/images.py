"""Image files as upright 8-bit RGB, the same for training and prediction."""

import logging
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from detect.errors import DetectError
from detect.utils.folders import walk
from detect.utils.pixels import PixelRange, check_image_array, is_transparency, to_rgb8

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm"}
)
# Pictures that cannot be read, and so must be counted where they are passed over.
OTHER_IMAGE_SUFFIXES = frozenset(
    {".heic", ".heif", ".jp2", ".jxl", ".dcm", ".dicom", ".nii", ".exr", ".hdr", ".psd", ".svs"}
    | {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)

_ORIENTATION_TAG = 0x0112
# EXIF orientation -> whether to swap the axes, and then the step along the rows and along the columns.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_TIFF_NUMBERS = {1: "integers", 2: "signed integers", 3: "floats"}


class Header(NamedTuple):
    """An image's size as stored, and its EXIF orientation: 1 is upright, and 5 to 8 swap the sides."""

    width: int
    height: int
    orientation: int


class Decoded(NamedTuple):
    """An upright image at its own depth, and what was left of the file."""

    pixels: np.ndarray  # [h, w] or [h, w, 3 or 4]
    size: tuple[int, int]  # the full (width, height), which a JPEG's pixels may be a fraction of
    extra_bands: bool = False
    extra_pages: bool = False


def read_image(source: ImageSource, pixel_range: PixelRange = "per_image") -> np.ndarray:
    """Return a file, a PIL image or an RGB array as upright uint8 RGB, [H, W, 3]."""
    return read_reduced(source, None, pixel_range)[0]


def read_reduced(
    source: ImageSource, at_least: tuple[int, int] | None, pixel_range: PixelRange = "per_image"
) -> tuple[np.ndarray, tuple[int, int]]:
    """Like `read_image`, but decode a JPEG at 1/2, 1/4 or 1/8 size if that still covers `at_least` (width, height).

    Returns the pixels and the full upright (width, height).
    """
    decoded = decode(source, at_least, deep_colour=pixel_range != "format_1")
    return to_rgb8(decoded.pixels, pixel_range), decoded.size


def decode(source: ImageSource, at_least: tuple[int, int] | None = None, deep_colour: bool = True) -> Decoded:
    """Decode an image without scaling its values. See `read_reduced` for `at_least`."""
    if isinstance(source, np.ndarray):
        check_image_array(source)
        return Decoded(source, (source.shape[1], source.shape[0]))
    if isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", "") or "PIL image"):
            return _decode(source, None, deep_colour)
    with _opened(source) as image:
        return _decode(image, at_least, deep_colour)


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read an image's size and orientation without decoding it."""
    with _opened(path) as image:
        # Pillow reports a TIFF's size after turning it.
        tags = getattr(image, "tag_v2", None)
        width, height = (tags[256], tags[257]) if tags else image.size
        return Header(width, height, _orientation(image))


def as_array(image: Any, deep_colour: bool = True) -> np.ndarray:
    """A copy of an image in memory, as an [H, W, bands] array at its own depth.

    It may be a PIL image, such an array, or a [3, H, W] tensor that is uint8 or has floats in 0..1.
    """
    if isinstance(image, Image.Image):
        return decode(image, deep_colour=deep_colour).pixels
    if isinstance(image, np.ndarray):
        return image.copy()
    if not hasattr(image, "permute"):
        raise DetectError(f"An image is a path, a PIL image, an RGB array or a tensor, not {type(image).__name__}.")
    if image.ndim != 3 or image.shape[0] not in (1, 3):
        raise DetectError(f"An image tensor must be [3, height, width] RGB, not {list(image.shape)}.")
    image = image.detach().cpu().permute(1, 2, 0)
    if image.is_floating_point():
        if not -0.01 <= image.min() <= image.max() <= 1.01:
            raise DetectError("An image tensor must be uint8, or have floats in 0..1. Do not normalise it.")
        image = (image.float() * 255).round().clamp(0, 255).byte()
    return image.numpy().copy()


def has_more_pages(path: str | os.PathLike[str]) -> bool:
    """Whether a file holds pages or frames after the first, which is the only one that is read."""
    with _opened(path) as image:
        return _has_more_pages(image)


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image file in or below `folder`, sorted."""
    paths = (Path(parent, name) for parent, _, files in walk(folder) for name in files)
    return sorted((path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES), key=lambda path: path.parts)


@cache
def _formats() -> tuple[str, ...]:
    # Content decides the format, not the suffix. Leave out decoders that run other programs, such as EPS.
    Image.init()
    logging.getLogger("PIL").addHandler(logging.NullHandler())  # or it prints its own line on a TIFF that it refuses
    return tuple(name for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM") if name in Image.OPEN)


@contextmanager
def _explained(name: str | os.PathLike[str]) -> Iterator[None]:
    # Pillow warns of large photos and of flaws in metadata, neither of which matters here. The filter stays, since
    # images are read on several threads, where catch_warnings can leave anyone's filters in any state.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        yield
    except FileNotFoundError:
        raise DetectError(f"{name}: the image is missing.") from None
    except UnidentifiedImageError:
        cause = _describe_tiff(name) or "not a JPEG, PNG, WebP, BMP, TIFF, GIF or AVIF image."
        raise DetectError(f"{name}: {cause}") from None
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


def _has_more_pages(image: Image.Image) -> bool:
    # The second picture in a phone's JPEG is a preview or a depth map.
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _decode(image: Image.Image, at_least: tuple[int, int] | None, deep_colour: bool) -> Decoded:
    orientation, full_size = _orientation(image), image.size
    tags = getattr(image, "tag_v2", {})
    if at_least is not None and image.format in ("JPEG", "MPO"):
        width, height = at_least[::-1] if orientation > 4 else at_least
        image.draft(None, (max(width, 1), max(height, 1)))
    extra_bands = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > len(image.getbands())
    extra_pages = _has_more_pages(image)

    if deep_colour and _is_deep_colour(image):
        pixels = _deep_colour(image)
    elif image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white.
        pixels = np.asarray(image)
    else:
        mode = "RGBA" if image.has_transparency_data else "RGB"
        pixels = np.array(image if image.mode == mode else image.convert(mode))
    extra_bands = extra_bands or (pixels.shape[2:] == (4,) and not is_transparency(pixels[..., 3]))

    if image.format == "TIFF":  # Both decoders turn a TIFF as they load it.
        full_size = pixels.shape[1], pixels.shape[0]
    elif orientation != 1:
        swap, row_step, column_step = _UPRIGHT[orientation]
        pixels = (pixels.swapaxes(0, 1) if swap else pixels)[::row_step, ::column_step]
        full_size = full_size[::-1] if swap else full_size
    return Decoded(pixels, full_size, extra_bands, extra_pages)


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether this is a file of 16-bit colour, of which Pillow would keep the high byte alone."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF") or not getattr(image, "filename", ""):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (8,))) > 8
    return any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))


def _deep_colour(image: Image.Image) -> np.ndarray:
    import cv2

    if getattr(image, "tag_v2", {}).get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2:
        raise UnidentifiedImageError  # OpenCV would mix the bands up.
    pixels = cv2.imdecode(np.fromfile(image.filename, np.uint8), cv2.IMREAD_UNCHANGED)  # type: ignore[attr-defined]
    if pixels is None or pixels.ndim != 3:
        raise OSError("its 16-bit colour is damaged or cut short")
    return pixels[..., [2, 1, 0, 3][: min(len(image.mode), pixels.shape[2])]]


def _describe_tiff(path: str | os.PathLike[str]) -> str | None:
    """What a TIFF that cannot be decoded holds, and how to convert it. None if the file is no TIFF."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(16)
            tags = TiffImagePlugin.ImageFileDirectory_v2(start if start[2:3] == b"+" else start[:8])
            file.seek(tags.next)
            tags.load(file)
        bits = tags[TiffImagePlugin.BITSPERSAMPLE][0]
    except (OSError, ValueError, SyntaxError, KeyError, struct.error):
        return None
    bands = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    numbers = _TIFF_NUMBERS.get(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0], "values")
    choice = "-b 1 -b 2 -b 3 -ot UInt16 -co PHOTOMETRIC=RGB -co INTERLEAVE=PIXEL" if bands > 2 else "-b 1 -ot Float32"
    scale = " -scale BLACK WHITE 0 65535" if bands > 2 and numbers != "integers" else ""
    return (
        f"a TIFF with {bands} {'band' if bands == 1 else 'bands'} of {bits}-bit {numbers}, in a layout that is not "
        f"read. Convert it to one grey band or to RGB, as with: gdal_translate {choice}{scale} IN OUT"
    )
