"""The geometry of the page's line charts. The template draws them, as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MOST_POINTS = 400  # about one a pixel
_LEFT, _RIGHT, _TOP, _BOTTOM = 38, 12, 8, 22


class Line(NamedTuple):
    run: int  # sets its colour
    points: Sequence[tuple[float, float]]
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    """Everything is in the SVG's own units."""

    title: str
    width: int
    height: int
    frame: tuple[int, int, int, int]  # left, top, right, bottom
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]


def known(points: Iterable[tuple[float, float | None]]) -> list[tuple[float, float]]:
    """The points that have a finite value."""
    return [(x, y) for x, y in points if y is not None and math.isfinite(y)]


def line_chart(title: str, lines: Sequence[Line], *, unit_square: bool = False) -> Chart:
    """Axes run from 0 to past the lines' greatest values, x in whole numbers; or both to 1."""
    width, height = (360, 280) if unit_square else (360, 220)
    left, top, right, bottom = _LEFT, _TOP, width - _RIGHT, height - _BOTTOM
    points = [point for line in lines for point in line.points]
    xs = ys = _ticks(1)
    if not unit_square:
        xs = _ticks(max((x for x, _ in points), default=1), least_step=1)
        ys = _ticks(max((y for _, y in points), default=1))

    def across(x: float) -> float:
        return round(left + x / xs[-1] * (right - left), 1)

    def down(y: float) -> float:
        return round(bottom - y / ys[-1] * (bottom - top), 1)

    drawn = [
        line._replace(points=[(across(x), down(y)) for x, y in _thinned(line.points)]) for line in lines if line.points
    ]
    x_ticks, y_ticks = [(across(x), f"{x:g}") for x in xs], [(down(y), f"{y:.3g}") for y in ys]
    return Chart(title, width, height, (left, top, right, bottom), x_ticks, y_ticks, drawn)


def _thinned(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    return [*points[: -1 : math.ceil(len(points) / MOST_POINTS)], points[-1]]


def _ticks(top: float, least_step: float = 0.0) -> list[float]:
    """Round numbers from 0 to at least `top`, in at most five steps."""
    top = top if top > 0 else 1
    power = 10.0 ** math.floor(math.log10(top / 5))
    step = max(least_step, next(each * power for each in (1, 2, 5, 10, 20) if 5 * each * power >= top))
    return [index * step for index in range(math.ceil(top / step - 1e-9) + 1)]
