"""A small generated data set of circles, squares and triangles, for the demo."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("circle", "square", "triangle")


def generate_shapes(root: Path, train: int = 800, val: int = 100, side: int = 128, seed: int = 0) -> None:
    """Write the data set into the new folder `root`, laid out as Pascal VOC. It appears whole or not at all."""
    random = np.random.default_rng(seed)
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent, prefix=".generating-") as scratch:
        folder = Path(scratch, "shapes")
        for name in ("Annotations", "JPEGImages", "ImageSets/Main"):
            (folder / name).mkdir(parents=True)
        for split, count in {"train": train, "val": val}.items():
            names = [f"{split}_{index:04d}" for index in range(count)]
            for name in names:
                image, objects = _draw(random, side)
                image.save(folder / "JPEGImages" / f"{name}.jpg", quality=92)
                (folder / "Annotations" / f"{name}.xml").write_text(_xml(side, objects))
            (folder / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(names) + "\n")
        folder.rename(root)


def _draw(random: np.random.Generator, side: int) -> tuple[Image.Image, list[tuple[str, int, int, int]]]:
    """An image, and the (class, left, top, size) of each shape in it."""
    image = Image.fromarray(random.integers(0, 90, (4, 4, 3), np.uint8)).resize((side, side))
    pen = ImageDraw.Draw(image)
    objects: list[tuple[str, int, int, int]] = []
    for _ in range(random.integers(2, 7)):
        size = int(random.integers(side // 6, side * 2 // 5))
        x, y = random.integers(0, side - size, 2).tolist()
        if any(-size < x - left < extent and -size < y - top < extent for _, left, top, extent in objects):
            continue
        name, color = CLASSES[random.integers(len(CLASSES))], tuple(random.integers(130, 256, 3).tolist())
        right, bottom = x + size - 1, y + size - 1
        if name == "triangle":
            pen.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], color)
        else:
            (pen.ellipse if name == "circle" else pen.rectangle)((x, y, right, bottom), color)
        objects.append((name, x, y, size))
    return image, objects


def _xml(side: int, objects: list[tuple[str, int, int, int]]) -> str:
    rows = "".join(
        f"  <object><name>{name}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + size}</xmax><ymax>{y + size}</ymax></bndbox></object>\n"
        for name, x, y, size in objects
    )
    return f"<annotation>\n  <size><width>{side}</width><height>{side}</height></size>\n{rows}</annotation>\n"
