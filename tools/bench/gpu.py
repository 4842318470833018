"""Run every GPU test, profile and benchmark, and write what each prints to one Markdown file.

    python tools/bench/gpu.py VOCdevkit --out gpu.md [--only PART ...] [--minutes 9]

The file is written again after each part, so a run that is cut short keeps what it has. The recipes fetch their
backbones' weights, so fill the Hugging Face cache first if the machine is offline. `--device cpu` rehearses it.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from detect.utils.files import write_atomic

PROJECT = Path(__file__).resolve().parents[2]
RECIPES = ("voc_focal", "default", "voc_best")


def commands(voc: Path, device: str, scratch: Path) -> dict[str, list[str]]:
    """Each part's arguments to Python, the quickest first."""
    lists = "VOC2007/ImageSets/Main"
    keys = [f"device={device}", f"data.root={voc}", f"data.train={lists}/train.txt", f"data.val={lists}/val.txt"]
    train = ["-m", "detect", "train", "eval.metric=voc07", *keys]
    model, photos = str(scratch / "voc_focal/best.pt"), str(voc / "VOC2007/JPEGImages")
    return {
        "tests": ["-m", "pytest", "-q", "-k", device],
        "profile": ["tools/bench/step_profile.py", *keys],
        "losses": ["tools/bench/losses.py", "--device", device],
        "step": ["tools/bench/training.py", str(voc), "--device", device, "--size", "640", "--batch", "16"],
        **{name: [*train, "--cfg", f"{name}.yaml", f"output={scratch / name}"] for name in RECIPES},
        "predict": ["tools/bench/predict.py", model, "--images", photos, "--device", device, "--peers", "ssdlite"],
    }


def run_part(words: list[str], seconds: float) -> str:
    """A section's body: the command, how it ended, and what it printed."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-u", *words]
        try:
            status = subprocess.run(command, cwd=PROJECT, stdout=log, stderr=log, timeout=seconds).returncode
            ending = f"Exit status {status}"
        except subprocess.TimeoutExpired:
            ending = "Out of time"
        log.seek(0)
        printed = log.read().decode(errors="replace")
    return (
        f"{ending}, after {time.perf_counter() - started:.0f} s.\n\n```\n$ python {shlex.join(words)}\n{printed}```\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voc", type=Path, help="a VOCdevkit folder")
    parser.add_argument("--out", type=Path, required=True, help="a new file")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=commands(Path(), "", Path()), help="predict needs voc_focal")
    parser.add_argument("--minutes", type=float, default=30, help="for all the parts together")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} is there already.")

    deadline, sections = time.perf_counter() + 60 * args.minutes, []
    with tempfile.TemporaryDirectory() as scratch:
        for name, words in commands(args.voc.resolve(), args.device, Path(scratch)).items():
            if name in (args.only or [name]):
                sections.append(f"## {name}\n\n{run_part(words, max(0, deadline - time.perf_counter()))}")
                write_atomic(args.out, "\n".join(sections))


if __name__ == "__main__":
    main()
