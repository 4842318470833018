"""Train on generated thin bars with the default anchors, fitted ones and the default recipe's ATSS.

python tools/bench/anchors.py [key=value ...]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import detect
from detect.config import load_config, parse_overrides

SIDE = 128
BARS = [((56, 119), (8, 12)), ((56, 119), (4, 6)), ((48, 99), (4, 6))]  # (length, thickness)
_KEPT: Any = {"model": {"backbone", "pretrained", "channels"}, "augment": {"scale"}, "train": {"epochs", "batch_size"}}
_DEMO = load_config("demo.yaml").model_dump(include=_KEPT)
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "plain": ("demo.yaml", {"anchors.fit": False}),
    "fitted": ("demo.yaml", {"anchors.fit": True}),
    "atss": ("default.yaml", _DEMO),  # the demo's backbone, width and length, at the planned size
}


def generate_bars(root: Path, length: tuple[int, int], thickness: tuple[int, int]) -> None:
    """YOLO-format images of a few bars each, lying or standing, with `length` and `thickness` (from, to) pixels."""
    random = np.random.default_rng(0)
    for split, count in {"train": 600, "val": 200}.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(random.integers(0, 110, (16, 16, 3), np.uint8)).resize((SIDE, SIDE))
            rows = []
            for _ in range(random.integers(2, 6)):
                size = random.permutation([random.integers(*span, endpoint=True) for span in (length, thickness)])
                corner, label = random.integers(0, SIDE - size), random.integers(2)
                color = random.integers(90, 160, 3) + 95 * np.eye(3, dtype=int)[2 * label]
                ImageDraw.Draw(image).rectangle([*corner, *(corner + size - 1)], tuple(color.tolist()))
                rows.append(" ".join(map(str, [label, *(corner + size / 2) / SIDE, *size / SIDE])))
            image.save(root / "images" / split / f"{index}.png")
            (root / "labels" / split / f"{index}.txt").write_text("\n".join(rows))
    (root / "classes.txt").write_text("red\nblue\n")


def main() -> None:
    lines = [
        "| Length | Thickness | RetinaNet's anchors | Fitted | ATSS, as planned |",
        "| --- | --- | ---: | ---: | ---: |",
    ]
    keys = {"eval.metric": "coco", "eval.every": 99, **parse_overrides(sys.argv[1:])}
    for spans in BARS:
        cells = [f"{low} to {high}" for low, high in spans]
        with tempfile.TemporaryDirectory() as scratch:
            generate_bars(Path(scratch, "bars"), *spans)
            for name, (recipe, changes) in RUNS.items():
                where = {"data.root": Path(scratch, "bars"), "output": Path(scratch, name)}
                results = detect.train(recipe, {**changes, **keys, **where}).results
                cells.append(" / ".join(f"{100 * results[key]:.1f}" for key in ("map", "ap50", "ap75")))
        lines.append(f"| {' | '.join(cells)} |")
    print("\nAP / AP50 / AP75\n", *lines, sep="\n")


if __name__ == "__main__":
    main()
