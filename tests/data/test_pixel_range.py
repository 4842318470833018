"""Images that are deeper than 8 bits, or have more bands or pages than a photo."""

import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from detect.data.dataset import load_dataset
from detect.errors import DetectError
from detect.utils.images import read_image
from tests.data.writers import problems, voc_xml, write

INSIDE, OUTSIDE = (25, 40), (55, 80)


def frames(root, background, value, suffix=".png", dtype=np.uint16, side=(30, 40), hot=None):
    """Ten noisy frames with a block in each, and what `load_dataset` makes of them."""
    random = np.random.default_rng(0)
    for number in range(10):
        pixels = random.uniform(*background, (64, 96, *np.shape(value))).astype(dtype)
        pixels[24 : 24 + side[0], 39 : 39 + side[1]] = value
        if hot and number % 2:
            pixels[0, 0] = hot
        cv2.imwrite(str(root / f"{number}{suffix}"), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
        write(root / f"{number}.xml", voc_xml([("block", 39, 24, 39 + side[1], 24 + side[0])], (96, 64)))
    data = load_dataset(root)
    return data, [read_image(root / f"{number}{suffix}", data.pixel_range) for number in range(10)]


@pytest.mark.parametrize("hot", [4200, 65535])
def test_a_hot_pixel_changes_no_other(tmp_path, hot):
    _, images = frames(tmp_path, (400, 600), 3500, ".tif", hot=hot)
    assert {image[INSIDE][0] for image in images} == {218}


@pytest.mark.parametrize(
    ("background", "value", "suffix", "dtype"),
    [((7900, 7930), 8130, ".png", np.uint16), ((-12, -10), -2.5, ".tif", np.float32)],
)
def test_a_narrow_range_keeps_its_contrast(tmp_path, background, value, suffix, dtype):
    _, images = frames(tmp_path, background, value, suffix, dtype)
    assert all(image[INSIDE][0] == 255 and image[OUTSIDE][0] < 60 for image in images)
    assert len(np.unique(images[0])) > 20


def test_tiny_bright_objects_are_in_the_range(tmp_path):
    data, _ = frames(tmp_path, (7900, 7930), 8130, side=(2, 2))
    assert data.pixel_range == pytest.approx((7900, 8130), abs=1)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_12_bit_colour_in_16_bit_files(tmp_path, suffix):
    _, images = frames(tmp_path, (400, 600), (3500, 512, 512), suffix)
    assert images[0][INSIDE].tolist() == [218, 32, 32]
    assert read_image(Image.open(tmp_path / f"0{suffix}"))[INSIDE].tolist() == [218, 32, 32]
    assert read_image(tmp_path / f"0{suffix}", "format_1")[INSIDE].tolist() == [13, 2, 2]


def test_a_frame_outside_the_range_is_counted(tmp_path):
    frames(tmp_path, (7900, 7930), 8130)
    cv2.imwrite(str(tmp_path / "3.png"), np.arange(64 * 96, dtype=np.uint16).reshape(64, 96))
    assert problems(load_dataset(tmp_path, pixel_range=(7900, 8130)))["outside_pixel_range"] == (1, ["3.png"])


def test_a_fourth_band_that_is_no_mask_is_left_and_counted(tmp_path):
    data, images = frames(tmp_path, (20, 120), (30, 220, 40, 40), dtype=np.uint8)  # written as BGRA, so reversed
    assert images[0][INSIDE].tolist() == [220, 40, 40]
    assert problems(data)["extra_bands"][0] == 10


def test_further_pages_are_counted(tmp_path):
    frames(tmp_path, (20, 120), 200, ".tif", np.uint8)
    page = Image.new("L", (96, 64))
    page.save(tmp_path / "3.tif", save_all=True, append_images=[page])
    assert problems(load_dataset(tmp_path))["extra_pages"] == (1, ["3.tif"])


def tiff(pixels, **more):
    """An uncompressed TIFF of [H, W, bands] pixels."""
    height, width, bands = pixels.shape
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 1, 262: 1, 273: 8, 277: bands, 278: height}
    tags |= {279: pixels.nbytes, 339: 3 if pixels.dtype.kind == "f" else 1} | {int(k[1:]): v for k, v in more.items()}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in sorted(tags.items()))
    start = b"II*\0" + struct.pack("<I", 8 + pixels.nbytes)
    return start + pixels.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("bands", "dtype", "words"), [(3, np.float32, "3 bands of 32-bit floats"), (7, np.uint8, "7 bands of 8-bit")]
)
def test_a_tiff_that_cannot_be_read_is_described(tmp_path, bands, dtype, words):
    with pytest.raises(DetectError, match=f"a TIFF with {words}.*gdal_translate"):
        read_image(write(tmp_path / "a.tif", tiff(np.zeros((8, 8, bands), dtype))))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_upright_like_any_other(tmp_path, orientation):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3))
    shallow, deep = (
        write(tmp_path / f"{scale}.tif", tiff((pixels * scale).astype(dtype), t262=2, t274=orientation))
        for scale, dtype in ((1, np.uint8), (257, np.uint16))
    )
    np.testing.assert_array_equal(read_image(deep), read_image(shallow))
