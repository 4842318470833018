"""Time and memory of reading data sets. Each job runs in a fresh process; memory figures need Linux.

python tools/bench/data.py --voc VOCdevkit           # `detect check`, without its contact sheet
python tools/bench/data.py --coco 12000 120000       # generated COCO files of this many images
python tools/bench/data.py --coco 120000 --images    # also with a small JPEG for each, opened and checked
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO

from detect.data.dataset import load_split
from detect.structures.table import AnnotationTable

BOXES_AN_IMAGE = 860 / 120  # as in COCO train2017


def write_coco(folder: Path, images: int, with_images: bool) -> None:
    """Boxes only. Real files also hold polygons, which pycocotools keeps and our reader skips."""
    random = np.random.default_rng(0)
    with (folder / "instances.json").open("w") as file:
        listed = [{"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in range(images)]
        categories = [{"id": i, "name": f"class {i}"} for i in range(1, 81)]
        file.write(f'{{"images": {json.dumps(listed)}, "categories": {json.dumps(categories)}, "annotations": [')
        total = round(images * BOXES_AN_IMAGE)
        for start in range(0, total, 10_000):
            count = min(10_000, total - start)
            boxes = random.uniform(4, 240, (count, 4)).round(2).tolist()
            owners, labels = random.integers(images, size=count).tolist(), random.integers(1, 81, count).tolist()
            rows = [
                {"id": start + i + 1, "image_id": owners[i], "category_id": labels[i], "bbox": box}
                | {"area": round(box[2] * box[3], 2), "iscrowd": 0}
                for i, box in enumerate(boxes)
            ]
            file.write(("," if start else "") + json.dumps(rows)[1:-1])
        file.write("]}")
    if with_images:
        jpeg = io.BytesIO()
        Image.new("RGB", (640, 480)).save(jpeg, "JPEG", optimize=True)
        for each in listed:
            (folder / str(each["file_name"])).write_bytes(jpeg.getvalue())


def megabytes(file: str, field: str) -> float:
    path = Path("/proc/self", file)
    lines = path.read_text().splitlines() if path.exists() else []
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), float("nan"))


def timed(job: Callable[[], Any]) -> tuple[Any, str]:
    before, start = megabytes("status", "VmRSS"), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        result = job()
    return result, f"{time.perf_counter() - start:6.2f} s, peak {megabytes('status', 'VmHWM') - before:6,.0f} MB"


def copied_by_a_worker(table: AnnotationTable) -> float:
    """Megabytes that a forked process stops sharing once it has read every image's path and rows."""
    reader, writer = multiprocessing.Pipe()
    if not os.fork():
        before = megabytes("smaps_rollup", "Private_Dirty")
        for index in range(len(table)):
            table.path(index), table.boxes[table.rows(index)].sum(), table.labels[table.rows(index)].sum()
        writer.send(megabytes("smaps_rollup", "Private_Dirty") - before)
        os._exit(0)
    os.wait()
    return float(reader.recv())


def ours(folder: Path, open_images: bool) -> str:
    table, figures = timed(lambda: load_split(folder, ["instances.json"], open_images=open_images))
    if open_images or not hasattr(os, "fork"):
        return figures
    parts = (table, table.names, table.paths)
    size = sum(value.nbytes for part in parts for value in vars(part).values() if isinstance(value, np.ndarray))
    return f"{figures}; the table is {size / 2**20:,.0f} MB, a worker copies {copied_by_a_worker(table):.1f} MB"


def theirs(folder: Path) -> str:
    return timed(lambda: COCO(str(folder / "instances.json")))[1]


def check_voc(root: Path) -> str:
    from detect.api.check import check

    result, figures = timed(lambda: check(None, {"data.root": root}, contact_sheet=False))
    return f"{figures}; {sum(split['images'] for split in result.splits.values()):,} images"


def show(name: str, job: Callable[..., str], *arguments: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(f"{name:38}{pool.submit(job, *arguments).result()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voc", type=Path, metavar="FOLDER")
    parser.add_argument("--coco", type=int, nargs="+", default=[], metavar="IMAGES")
    parser.add_argument("--images", action="store_true")
    parser.add_argument("--ours-only", action="store_true", help="leave pycocotools out, as when it would not fit")
    args = parser.parse_args()
    if args.voc:
        show("detect check", check_voc, args.voc)
    for images in args.coco:
        with tempfile.TemporaryDirectory() as name:
            write_coco(Path(name), images, args.images)
            show(f"{images:,} images, labels", ours, Path(name), False)
            if args.images:
                show(f"{images:,} images, labels and headers", ours, Path(name), True)
            if not args.ours_only:
                show(f"{images:,} images, pycocotools.COCO", theirs, Path(name))


if __name__ == "__main__":
    main()
