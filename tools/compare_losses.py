"""Train one recipe under each classification loss and each box loss, and write one table and one report.

    python tools/compare_losses.py --cfg voc_focal.yaml --out runs/losses [key=value ...]

Run it again with the same --out to go on: finished runs are kept, and a stopped one is resumed.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # a checkout works without being installed

import detect
from detect.cli import add_config_arguments, exit_status
from detect.config import load_config, parse_overrides
from detect.report.page import write_report
from detect.utils.files import write_atomic
from detect.utils.overwriting import REPORT, RESULTS
from tools.resuming import keep_to_settings, train_or_resume

BASELINE = {"loss.classification": "sigmoid_focal", "loss.box": "log_cosh"}
CHANGES: dict[str, dict[str, Any]] = {
    "baseline": {},
    "softmax_focal": {"loss.classification": "softmax_focal"},
    "softmax_ce": {"loss.classification": "softmax_ce"},
    "softmax_ce_unmined": {"loss.classification": "softmax_ce", "loss.neg_pos_ratio": None},
    "gamma_0": {"loss.gamma": 0},
    **{box: {"loss.box": box} for box in ("xtanh", "xsigmoid", "smooth_l1", "giou")},
}


def table(runs: dict[str, dict[str, Any]], out: Path) -> str:
    """A Markdown table of the runs that are finished."""
    lines = ["| Run | Change | mAP | AP50 | AP75 |", "| --- | --- | ---: | ---: | ---: |"]
    for name, change in runs.items():
        if (out / name / RESULTS).exists():
            results = json.loads((out / name / RESULTS).read_bytes())
            words = " ".join(f"`{key}={'null' if value is None else value}`" for key, value in change.items())
            figures = " | ".join(f"{100 * results[key]:.1f}" for key in ("map", "ap50", "ap75"))
            lines.append(f"| {name} | {words} | {figures} |")
    return "\n".join(lines) + "\n"


def compare(args: argparse.Namespace) -> None:
    overrides = {**parse_overrides(args.overrides), **BASELINE}
    config = load_config(args.cfg, overrides)
    runs = CHANGES | {f"baseline_seed_{n}": {"seed": config.seed + n} for n in range(1, args.seeds)}
    if unknown := set(args.only or ()) - runs.keys():
        raise detect.DetectError(f"--only takes {', '.join(runs)}; not {', '.join(sorted(unknown))}.")

    keep_to_settings(args.out, config.model_dump(mode="json"))
    for name in args.only or runs:
        train_or_resume(args.out / name, args.cfg, overrides | runs[name])
    text = f"mAP is {config.eval.metric}. The baseline is sigmoid focal with log-cosh.\n\n{table(runs, args.out)}"
    write_atomic(args.out / "table.md", text)
    write_report([args.out / name for name in runs if (args.out / name / RESULTS).exists()], args.out / REPORT)
    print(f"\n{text}\nThe report is {args.out / REPORT}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("runs/losses"), help="the folder for all the runs")
    parser.add_argument("--seeds", type=int, default=3, help="runs of the baseline, to show what is noise")
    parser.add_argument("--only", action="append", metavar="RUN", help="train just this run; may be repeated")
    return exit_status(compare, parser.parse_intermixed_args(argv))


if __name__ == "__main__":
    sys.exit(main())
