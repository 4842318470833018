"""Time the commands of the labelling loop on 500 and on 5,000 images, each from its start to its end.

    python tools/bench/labelling.py MODEL VOCdevkit/VOC2007

MODEL is a checkpoint or an .onnx file that knows some of VOC's classes.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNTS = (500, 5000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("voc", type=Path, help="holds JPEGImages and Annotations")
    args = parser.parse_args()
    model = ["--checkpoint", str(args.model.resolve())]
    commands = {
        "predict --counts": ["predict", *model, "photos", "--counts", "out/counts.csv"],
        "predict --crops": ["predict", *model, "photos", "--crops", "--out", "out"],
        "predict --labels yolo": ["predict", *model, "photos", "--labels", "yolo", "--out", "out"],
        "audit --no-folds": ["audit", *model, "data.root=photos", "--no-folds", "--out", "out"],
        **{f"convert --to {to}": ["convert", "data.root=photos", "--to", to, "--out", "out"] for to in ("voc", "coco")},
    }
    seconds: dict[str, list[str]] = {name: [] for name in commands}
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "photos").mkdir()
            for image in sorted(args.voc.glob("JPEGImages/*.jpg"))[:count]:
                for path in (image, args.voc / "Annotations" / f"{image.stem}.xml"):
                    shutil.copy(path, Path(scratch, "photos"))
            for name, words in commands.items():
                started = time.perf_counter()
                subprocess.run([sys.executable, "-m", "detect", *words], cwd=scratch, check=True, capture_output=True)
                seconds[name].append(f"{time.perf_counter() - started:.1f} s")
                shutil.rmtree(Path(scratch, "out"))
    print(f"| Command | {' | '.join(f'{count:,} images' for count in COUNTS)} |\n| --- |{' ---: |' * len(COUNTS)}")
    for name, cells in seconds.items():
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
