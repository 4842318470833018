"""Train with no settings on each data set in a folder, and write one table of COCO's scores.

    python tools/bench/suite.py FOLDER [--cfg RECIPE] [--out runs/suite] [--only SET] [--seed N] [key=value ...]

Each subfolder of FOLDER is a data set. Run it again with the same --out to go on: finished runs are kept, and a stopped
one is resumed. Runs under other seeds join the same table.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # run as a script, from any folder

import detect
from detect.cli import exit_status
from detect.config import Config, load_config, parse_overrides
from detect.utils.files import write_atomic
from detect.utils.overwriting import CONFIG, RESULTS
from tools.resuming import keep_to_settings, train_or_resume

SCORES = {"AP": "map", "AP50": "ap50", "AP75": "ap75", "Small": "ap_small", "Medium": "ap_medium", "Large": "ap_large"}


def describe_plan(config: Config) -> str:
    size = "{} × {}".format(*config.training_size)
    return f"{size} crops at {max(config.data.size)}" if config.augment.crop else size


def table(out: Path) -> str:
    """A Markdown table of the runs that are finished."""
    rows = [["Set", "Seed", "Input", "Epochs", *SCORES, "Training minutes"]]
    rows.append(["---"] * len(rows[0]))
    for path in sorted(out.glob(f"*/seed_*/{RESULTS}")):
        results, config = json.loads(path.read_bytes()), load_config(path.with_name(CONFIG))
        scores = ["-" if results[key] is None else f"{100 * results[key]:.1f}" for key in SCORES.values()]
        run = [path.parents[1].name, str(config.seed), describe_plan(config), str(results["epochs"])]
        rows.append([*run, *scores, f"{results['train_minutes']:.1f}"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def run_suite(args: argparse.Namespace) -> None:
    sets = {path.name: path for path in sorted(args.folder.glob("[!.]*")) if path.is_dir()}
    if not sets or not set(args.only or ()) <= sets.keys():
        raise detect.DetectError(f"The data sets in {args.folder} are: {', '.join(sets) or 'none'}.")

    overrides = parse_overrides(args.overrides)
    load_config(args.cfg, overrides)
    keep_to_settings(args.out, overrides | ({"cfg": args.cfg} if args.cfg else {}))

    for name in args.only or sets:
        keys = {"data.root": sets[name], "seed": args.seed, "eval.metric": "coco"}
        train_or_resume(args.out / name / f"seed_{args.seed}", args.cfg, overrides | keys)
    write_atomic(args.out / "table.md", table(args.out))
    print(f"\n{table(args.out)}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds one subfolder for each data set")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="config keys for every run")
    parser.add_argument("--cfg", help="a recipe, in place of the defaults")
    parser.add_argument("--out", type=Path, default=Path("runs/suite"), help="the folder for all the runs")
    parser.add_argument("--only", action="append", metavar="SET", help="train on just this set; may be repeated")
    parser.add_argument("--seed", type=int, default=0)
    return exit_status(run_suite, parser.parse_intermixed_args(argv))


if __name__ == "__main__":
    sys.exit(main())
