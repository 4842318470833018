"""report.html: one self-contained page, with no scripts, on one run or on several side by side."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from detect.errors import DetectError
from detect.report.advice import advise
from detect.report.charts import Chart, Line, known, line_chart
from detect.report.rendering import template
from detect.report.tally import Tally
from detect.runs.analysis import RECALLS, ClassFigures
from detect.runs.mistakes import KINDS
from detect.runs.reading import Run, read_runs
from detect.runs.state import loss_terms
from detect.utils.files import write_atomic
from detect.utils.overwriting import REPORT_PAGE, guard_output

MOST_PR_CURVES = 100
_TITLES = {"class_loss": "Classification loss", "box_loss": "Box loss", "dfl_loss": "Edge distribution loss"}


def write_report(folders: Sequence[Path], out: Path) -> None:
    """Write the page on the runs in `folders` to `out`. An unfinished run shows what it has so far."""
    if not folders:
        raise DetectError("Name at least one run folder.")
    guard_output(out, REPORT_PAGE)
    runs = read_runs(folders)
    figures = [{each.name: each for each in run.analysis.classes} if run.analysis else {} for run in runs]
    scored = [run.results.per_class for run in runs if run.results]
    classes = list(dict.fromkeys(chain(*scored, *figures)))
    keys = list(dict.fromkeys(key for run in runs for key in run.settings))
    page = template("page.html").render(
        runs=runs,
        advice=[advise(run) for run in runs],
        keys=keys,
        differing=[key for key in keys if len({run.settings.get(key) for run in runs}) > 1],
        curves=_curves(runs),
        classes=classes,
        totals=[Tally.of(run.analysis.classes) if run.analysis else None for run in runs],
        tallies=[{name: Tally.of([each]) for name, each in run.items()} for run in figures],
        pr_curves=_pr_curves(classes, figures),
        most_pr_curves=MOST_PR_CURVES,
        kinds=KINDS,
    )
    write_atomic(out, page)


def _curves(runs: list[Run]) -> list[Chart]:
    def loss_lines(key: str, dashed: bool) -> list[Line]:
        series = [known((row.epoch, row.losses.get(key)) for row in run.history) for run in runs]
        return [Line(index, points, dashed) for index, points in enumerate(series)]

    percents = [known((row.epoch, row.map and 100 * row.map) for row in run.history) for run in runs]
    charts = [line_chart("Validation mAP, %", [Line(index, points) for index, points in enumerate(percents)])]
    for term in dict.fromkeys(term for run in runs for row in run.history for term in loss_terms(row.losses)):
        lines = loss_lines(term, dashed=False) + loss_lines(f"val_{term}", dashed=True)
        charts.append(line_chart(_TITLES.get(term, term), lines))
    return charts


def _pr_curves(classes: list[str], figures: list[dict[str, ClassFigures]]) -> list[Chart]:
    """A chart for each class with objects, with a line for each run. If there are too many, the weakest stay."""
    curves = {
        name: {index: run[name].precisions for index, run in enumerate(figures) if name in run and run[name].precisions}
        for name in classes
    }
    names = [name for name in classes if curves[name]]
    shown = set(sorted(names, key=lambda name: min(map(sum, curves[name].values())))[:MOST_PR_CURVES])
    return [
        line_chart(
            name,
            [Line(index, list(zip(RECALLS.tolist(), curve, strict=False))) for index, curve in curves[name].items()],
            unit_square=True,
        )
        for name in names
        if name in shown
    ]
