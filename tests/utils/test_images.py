import numpy as np
import pytest
from PIL import Image, ImageOps

from detect.errors import DetectError
from detect.utils.images import list_images, read_header, read_image, read_reduced
from tests.data.writers import image, write

GREY = np.tile(np.arange(256, dtype=np.uint8), (8, 1))
RGB = np.stack([GREY, GREY[:, ::-1], GREY // 2], axis=2)
GREY_RGB = np.stack([GREY] * 3, axis=2)


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY_RGB),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA"), GREY_RGB),
        ("palette.png", Image.fromarray(GREY).convert("P"), GREY_RGB),
        ("rgba.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("16bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY_RGB),
        ("16bit.tif", Image.fromarray(GREY.astype(np.uint16) * 257), GREY_RGB),
        ("12bit.tif", Image.fromarray((GREY * (4095 / 255)).round().astype(np.uint16)), GREY_RGB),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255), GREY_RGB),
    ],
)
def test_every_mode_gives_8_bit_rgb(tmp_path, name, picture, expected):
    picture.save(tmp_path / name)
    for source in (tmp_path / name, str(tmp_path / name), picture):
        pixels = read_image(source)
        assert pixels.dtype == np.uint8
        np.testing.assert_array_equal(pixels, expected)


def test_cmyk_jpeg_and_a_jpeg_named_png(tmp_path):
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / "a.png", "JPEG", quality=98)
    assert np.abs(read_image(tmp_path / "a.png").astype(int) - RGB).max() < 6


def test_transparent_pixels_are_white():
    assert read_image(Image.new("RGBA", (2, 2), (0, 0, 0, 0))).min() == 255


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation, suffix):
    path = image(tmp_path / f"a{suffix}", (40, 24), orientation)
    with Image.open(path) as opened:
        expected = np.asarray(ImageOps.exif_transpose(opened))
    assert expected.shape == ((40, 24, 3) if orientation > 4 else (24, 40, 3))
    assert read_header(path) == (40, 24, orientation)
    np.testing.assert_array_equal(read_image(path), expected)
    with Image.open(path) as opened:
        np.testing.assert_array_equal(read_image(opened), expected)


@pytest.mark.parametrize(
    ("orientation", "at_least", "shape", "full"),
    [
        (1, (100, 50), (50, 100), (800, 400)),
        (1, (101, 50), (100, 200), (800, 400)),
        (1, (900, 900), (400, 800), (800, 400)),
        (6, (50, 100), (100, 50), (400, 800)),
        (6, (100, 50), (200, 100), (400, 800)),
    ],
)
def test_reduced_decoding_still_covers_the_request(tmp_path, orientation, at_least, shape, full):
    pixels, size = read_reduced(image(tmp_path / "a.jpg", (800, 400), orientation), at_least)
    assert (pixels.shape[:2], size) == (shape, full)


def test_arrays():
    np.testing.assert_array_equal(read_image(RGB), RGB)
    np.testing.assert_array_equal(read_image(RGB / 255), RGB)
    np.testing.assert_array_equal(read_image(GREY), GREY_RGB)
    with pytest.raises(DetectError, match="height, width, 3"):
        read_image(RGB.transpose(2, 0, 1))


def test_unreadable_files_are_named(tmp_path):
    whole = image(tmp_path / "whole.jpg").read_bytes()
    for path in (
        tmp_path / "absent.jpg",
        write(tmp_path / "empty.jpg", b""),
        write(tmp_path / "cut.jpg", whole[: len(whole) // 2]),
        write(tmp_path / "program.jpg", "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"),
    ):
        with pytest.raises(DetectError, match=path.name):
            read_image(path)


@pytest.mark.filterwarnings("error")
def test_100_megapixels_fit_and_200_are_refused(tmp_path):
    Image.new("L", (12500, 8000), 90).save(tmp_path / "large.jpg")
    pixels, size = read_reduced(tmp_path / "large.jpg", (320, 320))
    assert (size, pixels.shape, pixels[0, 0, 0]) == ((12500, 8000), (1000, 1563, 3), 90)
    with pytest.raises(DetectError, match="limit of 178 megapixels"):
        read_header(write(tmp_path / "huge.jpg", "P5 20000 10000 255 "))


def test_listing_skips_junk_and_survives_a_loop_of_links(tmp_path):
    wanted = [write(tmp_path / name, "") for name in ("a/z.PNG", "b.jpg")]
    for name in (".DS_Store", "._b.jpg", "Thumbs.db", "__MACOSX/b.jpg", "notes.txt"):
        write(tmp_path / name, "")
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert list_images(tmp_path) == wanted
