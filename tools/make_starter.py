"""Turn a run of starter.yaml into the files that the package ships: the weights, and a .json beside them.

python tools/train.py --cfg starter.yaml
python tools/make_starter.py runs/starter/last.pt detect/weights/starter.pt
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from detect.cli import exit_status
from detect.errors import DetectError
from detect.runs.checkpoint import Checkpoint
from detect.utils.files import write_json

SMALL_TENSOR = 4096  # Biases, norms and the pixel mean take little room, and stay exact.


def make_starter(args: argparse.Namespace) -> None:
    learnt = args.out.with_suffix(".json")
    for path in (args.out, learnt):
        if path.exists():
            raise DetectError(f"{path} is there already, and is never overwritten.")
    trained = Checkpoint.load(args.checkpoint)
    weights = {key: value.half() if value.numel() > SMALL_TENSOR else value for key, value in trained.model.items()}
    # Where the data and the run were means nothing on another machine.
    data = trained.config["data"] | {"root": None, "train": [], "val": [], "if_missing": "error"}
    config = trained.config | {"output": None, "data": data}
    hashes = trained.image_hashes and {"train": trained.image_hashes["train"], "val": ""}
    replace(trained, config=config, model=weights, image_hashes=hashes, held_out=None, training=None).save(args.out)
    write_json(learnt, {"classes": trained.classes, "image_hashes": hashes})
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB).")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("out", type=Path)
    return exit_status(make_starter, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
