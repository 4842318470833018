"""Train on generated thin bars with the default anchors and with fitted ones, and print both scores.

python tools/bench/anchors.py [key=value ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import detect
from detect.config import parse_overrides

SIDE = 128


def generate_bars(root: Path) -> None:
    """YOLO-format images of a few bars each, 8 to 25 times as long as they are thick, lying or standing."""
    random = np.random.default_rng(0)
    for split, count in {"train": 600, "val": 200}.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(random.integers(0, 110, (16, 16, 3), np.uint8)).resize((SIDE, SIDE))
            rows = []
            for _ in range(random.integers(2, 6)):
                size = random.permutation([random.integers(48, 100), random.integers(4, 7)])
                corner, label = random.integers(0, SIDE - size), random.integers(2)
                color = random.integers(90, 160, 3) + 95 * np.eye(3, dtype=int)[2 * label]
                ImageDraw.Draw(image).rectangle([*corner, *(corner + size - 1)], tuple(color.tolist()))
                rows.append(" ".join(map(str, [label, *(corner + size / 2) / SIDE, *size / SIDE])))
            image.save(root / "images" / split / f"{index}.png")
            (root / "labels" / split / f"{index}.txt").write_text("\n".join(rows))
    (root / "classes.txt").write_text("red\nblue\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "bars")
        generate_bars(root)
        keys = {"data.root": root, "eval.metric": "coco", "eval.every": 99, **parse_overrides(sys.argv[1:])}
        runs = {
            name: detect.train("demo.yaml", {**keys, "anchors.fit": name == "fitted", "output": Path(scratch, name)})
            for name in ("default", "fitted")
        }
    print("\n| Anchors | AP | AP50 | AP75 |\n| --- | ---: | ---: | ---: |")
    for name, run in runs.items():
        print(f"| {name} |", " | ".join(f"{100 * run.results[key]:.1f}" for key in ("map", "ap50", "ap75")), "|")


if __name__ == "__main__":
    main()
