"""Train without one class, add it from its own photos alone, and score the old classes before and after.

    python tools/bench/add_class.py tvmonitor --out runs/add_class --cfg voc_fast.yaml data.root=... [key=value ...]

The second run has no settings but model.init and model.keep_classes. Run it again with the same --out to go on.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # run as a script, from any folder

import detect
from detect.cli import add_config_arguments, exit_status
from detect.config import load_config, parse_overrides
from detect.data.dataset import load_dataset
from detect.data.writing import write_dataset
from detect.utils.files import folder_written_aside
from tools.resuming import keep_to_settings, train_or_resume


def run(args: argparse.Namespace) -> None:
    overrides = parse_overrides(args.overrides)
    keys = load_config(args.cfg, overrides).data
    data = load_dataset(keys.folder, **keys.dataset_options)
    keep_to_settings(args.out, overrides | {"cfg": args.cfg, "name": args.name})
    old_classes = [name for name in data.classes if name != args.name]
    old = train_or_resume(args.out / "old", args.cfg, overrides | {"data.classes": old_classes})

    if not (photos := args.out / "photos").exists():
        new_objects = data.train.select_rows(data.train.labels == data.classes.index(args.name))
        with folder_written_aside(photos) as partial:
            write_dataset(partial, {None: new_objects.select(np.diff(new_objects.offsets) > 0)}, "voc")
    new_keys = {"data.root": photos, "model.init": old.checkpoint, "model.keep_classes": True}
    new = train_or_resume(args.out / "new", None, new_keys)

    scored_on = {"data.root": keys.root, "data.val": keys.val, "eval.metric": old.results["metric"]}
    before, after = (detect.evaluate(each.checkpoint, scored_on).per_class for each in (old, new))
    old_maps = [100 * np.mean([scores[name] or 0 for name in old_classes]) for scores in (before, after)]
    print("The old classes: {:.1f} mAP before, and {:.1f} after.".format(*old_maps))
    print(f"{args.name}: {100 * (after[args.name] or 0):.1f} AP.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="the class to add")
    add_config_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, help="for the new class's photos and the two runs")
    return exit_status(run, parser.parse_intermixed_args())


if __name__ == "__main__":
    sys.exit(main())
