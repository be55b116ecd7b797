"""The geometry of the report page's plots. The template draws them as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trt_ci.render import wording
from trt_ci.render.digest import grouped
from trt_ci.results import Environment, Result

# Places along an axis run from 0 to 1.
_Scale = tuple[Callable[[float], float], list[tuple[float, str]]]

_ZERO_GAP = 0.08
_MOST_TICKS = 6


@dataclass(frozen=True)
class Dot:
    row: int
    place: float
    reach: float
    """Where its whisker ends: the 95th percentile of a latency."""
    precision: str
    estimate: bool
    caption: str
    on_base: bool


@dataclass(frozen=True)
class DotPlot:
    """One row for each shape, and one colour for each precision. Estimates are drawn square."""

    title: str
    rows: list[str]
    ticks: list[tuple[float, str]]
    dots: list[Dot]
    legend: Sequence[tuple[str, bool, str]]
    """Each series: its precision, whether it is an estimate, and its name with its evidence."""


def model_plots(results: Sequence[Result], environment: Environment) -> list[DotPlot]:
    """The plots for which one model's results have figures."""
    plots = (
        _dot_plot("Largest absolute error", "max_abs_error", _log_scale, results, environment),
        _dot_plot("Latency in ms: median to p95", "median_ms", _linear_scale, results, environment),
    )
    return [plot for plot in plots if plot]


def heights(values: Sequence[float]) -> list[float]:
    """Each value's place between the lowest and the highest."""
    # Halved, so that the distance between two finite numbers is finite too.
    low, high = min(values) / 2, max(values) / 2
    return [(value / 2 - low) / (high - low) if high > low else 0.5 for value in values]


def _dot_plot(
    title: str,
    metric: str,
    scale: Callable[[Sequence[float]], _Scale],
    results: Sequence[Result],
    environment: Environment,
) -> DotPlot | None:
    measured = [result for result in results if metric in result.metrics]
    # A result with no shape beside others that have one only repeats the worst of them.
    by_shape = {(result.group, result.estimate) for result in measured if result.shape}
    measured = [r for r in measured if r.shape or (r.group, r.estimate) not in by_shape]
    measured.sort(key=lambda result: (math.prod(result.shape.values()), _shape(result)))
    rows = {shape: row for row, shape in enumerate(grouped(measured, _shape))}
    sides = [(result, True, result.base.metrics) for result in measured if result.base]
    sides += [(result, False, result.metrics) for result in measured]
    reach = "p95_ms" if metric == "median_ms" else metric
    figures = [
        (result, on_base, metrics[metric], metrics.get(reach, metrics[metric]))
        for result, on_base, metrics in sides
        if metric in metrics and all(0 <= metrics.get(key, 0) < math.inf for key in (metric, reach))
    ]
    if not figures:
        return None
    place, ticks = scale([number for _, _, value, end in figures for number in (value, end)])

    def series(result: Result) -> str:
        precision = (result.precision or "").upper()
        return ", ".join(filter(None, [precision, wording.evidence(result, environment)]))

    dots = [
        Dot(
            row=rows[_shape(result)],
            place=place(value),
            reach=place(end),
            precision=result.precision or "fp32",
            estimate=result.estimate,
            caption=f"{series(result)}{', base' if on_base else ''}: {value:.3g}",
            on_base=on_base,
        )
        for result, on_base, value, end in figures
    ]
    legend = sorted({(r.precision or "fp32", r.estimate, series(r)) for r in measured})
    return DotPlot(title, list(rows), ticks, dots, legend)


def _shape(result: Result) -> str:
    return ",".join(f"{name}={size}" for name, size in result.shape.items()) or "all inputs"


def _log_scale(values: Sequence[float]) -> _Scale:
    """Powers of ten. An exact zero, which is common, stands apart on the left."""
    powers = [math.log10(value) for value in values if value > 0] or [-6.0]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    start = _ZERO_GAP if min(values) == 0 else 0.0

    def at(power: float) -> float:
        return start + (1 - start) * (power - low) / (high - low)

    step = math.ceil((high - low) / _MOST_TICKS)
    ticks = [(at(power), f"1e{power}") for power in range(low, high + 1, step)]
    if start:
        ticks.insert(0, (0.0, "0"))
    return lambda value: at(math.log10(value)) if value else 0.0, ticks


def _linear_scale(values: Sequence[float]) -> _Scale:
    top = max(*values, 1e-3)
    unit = 10.0 ** math.floor(math.log10(top / _MOST_TICKS))
    step = next(unit * each for each in (1, 2, 5, 10, 20) if top / (unit * each) <= _MOST_TICKS)
    steps = math.ceil(top / step)
    ticks = [(index / steps, f"{index * step:g}") for index in range(steps + 1)]
    return lambda value: value / step / steps, ticks
