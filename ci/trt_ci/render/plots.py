"""The plots of errors and latency, and the parts and axes of which every dot plot is made.

A place along an axis runs from 0 to 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from trt_ci.render.figures import amount, shape_label
from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.summary.evidence import evidence
from trt_ci.summary.findings import check_title
from trt_ci.summary.selection import grouped, is_probe
from trt_ci.summary.standing import Standing, is_failing, standing, worst
from trt_ci.wording import count

_LIMIT = 1.0
# What is left of a comparison whose error is infinite or NaN.
_UNDRAWN = {"cosine", "max_rel_error"}
_WHISKERS = {"median_ms": "p95_ms"}
_ZERO_GAP = 0.14
_MOST_STEPS = 5


@dataclass(frozen=True)
class Axis:
    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Mark:
    place: float
    caption: str
    form: str
    """``dot`` for a pass, ``cross`` for a failure and ``ring`` for base."""
    tone: str = "quiet"
    reach: float | None = None
    """Where its whisker ends."""


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    tone: str


@dataclass(frozen=True)
class Row:
    label: str
    reading: str
    """What the marks say, in words."""
    standing: Standing
    marks: list[Mark] = field(default_factory=list)
    ticks: list[tuple[float, str]] = field(default_factory=list)
    """Its own axis, where the plot has none."""
    spans: list[Span] = field(default_factory=list)
    """Stretches of the axis. A later one covers an earlier one."""


@dataclass(frozen=True)
class Plot:
    title: str
    rows: list[Row]
    ticks: list[tuple[float, str]] = field(default_factory=list)
    limit: float | None = None
    """The place of the tolerance."""
    note: str = ""

    @property
    def standing(self) -> Standing:
        return min(row.standing for row in self.rows)


def mark(result: Result, place: float, caption: str, reach: float | None = None) -> Mark:
    form = "cross" if is_failing(result) else "dot"
    return Mark(place, caption, form, standing(result).tone, reach)


def error_plots(results: Sequence[Result], environment: Environment) -> list[Plot]:
    """Returns plots of one model's errors, against their tolerance where that is known."""
    rated = _measured(results, "tolerance_ratio")
    bare = [r for r in _measured(results, "max_abs_error") if "tolerance_ratio" not in r.metrics]
    # Without a row of its own, a shape at which nothing could be measured would look fine.
    unmeasured = [
        Row(_label([result], environment), f"no figure: {result.brief}", standing(result))
        for result in results
        if is_failing(result) and (result.shape or result.estimate)
        if result.metrics.keys() <= _UNDRAWN
    ]
    plots = []
    if rated:
        rows, axis = _rows(rated, "tolerance_ratio", log_axis, environment, [_LIMIT])
        title = "Largest error, as a multiple of the tolerance"
        plots.append(Plot(title, rows + unmeasured, axis.ticks, axis.place(_LIMIT)))
    if bare:
        rows, axis = _rows(bare, "max_abs_error", log_axis, environment)
        rows += [] if rated else unmeasured
        note = "These results do not record their tolerance."
        plots.append(Plot("Largest absolute error", rows, axis.ticks, note=note))
    return plots


def latency_plots(results: Sequence[Result], environment: Environment) -> list[Plot]:
    if not (timed := _measured(results, "median_ms")):
        return []
    rows, axis = _rows(timed, "median_ms", linear_axis, environment)
    return [Plot("Median in ms, with a whisker to p95", rows, axis.ticks)]


def _measured(results: Sequence[Result], metric: str) -> list[Result]:
    """Leaves out a pass that only repeats the worst of the shapes below it."""
    found = [result for result in results if result.metrics.get(metric, -1) >= 0]
    summed_up = {
        (result.group, *result.detail[:depth])
        for result in found
        if result.shape
        for depth in range(len(result.detail))
    }
    return [r for r in found if is_failing(r) or (r.group, *r.detail) not in summed_up]


def _rows(
    results: Sequence[Result],
    metric: str,
    make_axis: Callable[[Sequence[float]], Axis],
    environment: Environment,
    also: Sequence[float] = (),
) -> tuple[list[Row], Axis]:
    whisker = _WHISKERS.get(metric, "")
    sides = [r.metrics for r in results] + [r.base.metrics for r in results if r.base]
    values = [side.get(key, -1) for side in sides for key in (metric, whisker)]
    axis = make_axis([*also, *(value for value in values if value >= 0)])

    def reach(metrics: dict[str, float]) -> float | None:
        return axis.place(metrics[whisker]) if metrics.get(whisker, -1) >= 0 else None

    def figure(value: float, result: Result) -> str:
        return amount(value, metric, result) + "×" * (metric == "tolerance_ratio")

    rows = []
    for together in grouped(results, lambda r: r.parent_id if is_probe(r) else r.id).values():
        marks = []
        for result in together:
            if result.base and (before := result.base.metrics.get(metric, -1)) >= 0:
                caption = f"base: {figure(before, result)}"
                marks.append(Mark(axis.place(before), caption, "ring"))
            value = result.metrics[metric]
            caption = ": ".join(filter(None, [shape_label(result), figure(value, result)]))
            marks.append(mark(result, axis.place(value), caption, reach(result.metrics)))
        largest = max(together, key=lambda result: result.metrics[metric])
        reading = figure(largest.metrics[metric], largest)
        rows.append(Row(_label(together, environment), reading, worst(together), marks))
    return rows, axis


def _label(together: Sequence[Result], environment: Environment) -> str:
    first = together[0]
    where = shape_label(first) if len(together) == 1 else count(len(together), "shape")
    parts = [check_title(first), evidence(first, environment), where]
    return " · ".join(filter(None, parts))


def log_axis(values: Sequence[float]) -> Axis:
    """Powers of ten. An exact zero, which is common, stands apart on the left."""
    powers = [math.log10(value) for value in values if value > 0] or [-6.0]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    start = _ZERO_GAP if min(values) == 0 else 0.0

    def at(power: float) -> float:
        return start + (1 - start) * (power - low) / (high - low)

    # Multiples of the step, so that 1, which is a tolerance's limit, always has its tick.
    step = math.ceil((high - low) / _MOST_STEPS)
    shown = [power for power in range(low, high + 1) if power % step == 0]
    ticks = [(at(p), f"{10.0**p:g}" if abs(p) <= 3 else f"1e{p}") for p in shown]
    if start:
        ticks.insert(0, (0.0, "0"))
    return Axis(lambda value: at(math.log10(value)) if value else 0.0, ticks)


def linear_axis(values: Sequence[float]) -> Axis:
    top = max(*values, 1e-3)
    unit = 10.0 ** math.floor(math.log10(top / _MOST_STEPS))
    step = next(unit * each for each in (1, 2, 5, 10, 20) if top / (unit * each) <= _MOST_STEPS)
    steps = math.ceil(top / step)
    ticks = [(index / steps, f"{index * step:g}") for index in range(steps + 1)]
    return Axis(lambda value: value / step / steps, ticks)


def dimension_axis(low: int, high: int, marked: Sequence[int]) -> Axis:
    """Returns an axis from min to max, with ticks at ``marked`` and the ends where they fit."""

    def place(size: float) -> float:
        return min(max((size - low) / (high - low), 0.0), 1.0) if high > low else 0.5

    ticks: list[tuple[float, str]] = []
    for size in (*(size for size in marked if low < size < high), low, high):
        if all(abs(place(size) - taken) > 0.1 for taken, _ in ticks):
            ticks.append((place(size), str(size)))
    return Axis(place, sorted(ticks))
