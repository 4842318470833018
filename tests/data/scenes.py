"""Generated photos that are, and are not, look-alikes. Each function writes images with their VOC labels."""

import numpy as np
from PIL import Image, ImageDraw

from tests.data.writers import voc_xml, write

SIZE = (160, 120)


def landscape(random, size=SIZE, grain=10):
    """Blotches about `grain` pixels across."""
    cells = random.integers(30, 200, (size[1] // grain, size[0] // grain, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def random_objects(random, count, side=(14, 36)):
    sides = random.integers(*side, (count, 2))
    corners = random.integers(0, np.array(SIZE) - sides)
    return [("block", *corner.tolist(), *(corner + size).tolist()) for corner, size in zip(corners, sides, strict=True)]


def save(path, background, objects):
    picture = background.copy()
    for _, left, top, right, bottom in objects:
        ImageDraw.Draw(picture).rectangle((left, top, right - 1, bottom - 1), (250, 240, 60))
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    write(path.with_suffix(".xml"), voc_xml(objects, picture.size))


def distinct_photos(folder, count, seed=0):
    random = np.random.default_rng(seed)
    for number in range(count):
        save(folder / f"photo{number}.jpg", landscape(random), random_objects(random, 2))


def fixed_camera(folder, count, objects=2, plain=False, side=(14, 36)):
    random = np.random.default_rng(0)
    background = Image.new("RGB", SIZE, (90, 90, 90)) if plain else landscape(random)
    for number in range(count):
        save(folder / f"photo{number}.jpg", background, random_objects(random, objects, side))


def video(paths, seed, pan=3, speed=2, grain=10):
    """A camera that pans by `pan` pixels a frame over objects that move by `speed`."""
    random = np.random.default_rng(seed)
    world, objects = landscape(random, (SIZE[0] + pan * len(paths), SIZE[1]), grain), random_objects(random, 3)
    for frame, path in enumerate(paths):
        move = (speed - pan) * frame
        moved = [(name, (x1 + move) % 120, y1, (x1 + move) % 120 + x2 - x1, y2) for name, x1, y1, x2, y2 in objects]
        save(path, world.crop((pan * frame, 0, pan * frame + SIZE[0], SIZE[1])), moved)
