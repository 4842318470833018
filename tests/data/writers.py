"""Small data sets on disk. An object is (class name, x1, y1, x2, y2), 0-based; an image is 100 x 80."""

import json
import zlib
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from detect.data.dataset import load_split
from detect.evaluation import Detections

SIZE = (100, 80)
CLASSES = ["dog", "cat"]  # not in sorted order
TRAIN = {
    "a": [("dog", 10, 20, 50, 60), ("cat", 0, 0, 33, 17)],
    "b": [("cat", 40, 11, 100, 80)],
    "c": [],
}
VAL = {"d": [("cat", 5, 6, 37, 38), ("dog", 50, 40, 91, 77)], "e": [("dog", 1, 2, 30, 40)]}
TEST = {"f": [("dog", 7, 8, 47, 48)]}
SPLITS = {"train": TRAIN, "val": VAL, "test": TEST}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def image(path, size=SIZE, orientation=None):
    """Noise that differs from one path to the next."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path, exif=exif)
    return path


def voc_xml(objects, size=SIZE):
    body = "".join(
        f"<object><name>{escape(name)}</name><pose>Left</pose><truncated>0</truncated><difficult>0</difficult>\n"
        f"<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>stale.jpg</filename>{sides}\n{body}</annotation>\n"


def yolo_text(objects, classes=CLASSES, size=SIZE):
    w, h = size
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / w:.6f} {(y1 + y2) / 2 / h:.6f} "
        f"{(x2 - x1) / w:.6f} {(y2 - y1) / h:.6f}\n"
        for name, x1, y1, x2, y2 in objects
    )


def coco_dict(split, ids=None, size=SIZE):
    ids = ids or {name: n for n, name in enumerate(dict.fromkeys(o[0] for each in split.values() for o in each), 1)}
    rows = [(number, *each) for number, objects in enumerate(split.values(), 1) for each in objects]
    return {
        "info": {},
        "images": [
            {"id": number, "file_name": f"{stem}.jpg", "width": size[0], "height": size[1]}
            for number, stem in enumerate(split, 1)
        ],
        "annotations": [
            {
                "id": number,
                "image_id": owner,
                "category_id": ids[name],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "iscrowd": 0,
            }
            for number, (owner, name, x1, y1, x2, y2) in enumerate(rows, 1)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }


def voc(images, split, labels=None):
    for stem, objects in split.items():
        image(images / f"{stem}.jpg")
        write((labels or images) / f"{stem}.xml", voc_xml(objects))


def yolo(images, split, labels=None, classes=CLASSES):
    for stem, objects in split.items():
        image(images / f"{stem}.jpg")
        write((labels or images) / f"{stem}.txt", yolo_text(objects, classes))


def coco(images, split, file=None, content=None):
    for stem in split:
        image(images / f"{stem}.jpg")
    return write(file or images / "_annotations.coco.json", json.dumps(content or coco_dict(split)))


def dataset(root, format, splits):
    """One folder a split, with the labels beside the images."""
    classes = list(
        dict.fromkeys(each[0] for split in splits.values() for objects in split.values() for each in objects)
    )
    for name, split in splits.items():
        if format == "yolo":
            yolo(root / name, split, classes=classes)
            write(root / "data.yaml", f"names: {json.dumps(classes)}")
        else:
            {"voc": voc, "coco": coco}[format](root / name, split)
    return root


def content(table):
    """A table in the shape of TRAIN."""
    return {
        table.path(index).stem: [
            (table.classes[label], *box)
            for label, box in zip(table.labels[table.rows(index)], table.boxes[table.rows(index)].tolist(), strict=True)
        ]
        for index in range(len(table))
    }


def whole(root, **options):
    return load_split(root, ["."], **options)


def problems(data):
    return {problem.kind: (problem.count, list(problem.files)) for problem in data.problems}


def as_detections(table):
    return Detections(table.owners(), table.boxes, np.ones(len(table.boxes)), table.labels).select(~table.crowd)
