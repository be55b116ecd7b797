"""A result's metrics as the page writes them, and as bars where they differ from base's.

A metric's name ends in its unit.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from trt_ci import wording
from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.summary.evidence import evidence
from trt_ci.summary.findings import check_title
from trt_ci.summary.standing import Standing, is_failing, standing
from trt_ci.wording import growth

_NAMES = {
    "max_abs_error": "abs. error",
    "max_rel_error": "rel. error",
    "tolerance_ratio": "error ÷ tolerance",
    "flops": "FLOPs",
    "file_bytes": "file size",
    "plan_bytes": "plan size",
    "memory_bytes": "engine memory",
}
_FORMATS: dict[str, Callable[[float], str]] = {
    "_bytes": wording.file_size,
    "_ms": wording.duration,
    "flops": wording.quantity,
    "parameters": wording.quantity,
    "cosine": wording.cosine,
    "agreement": wording.agreement,
    "_shapes": "{:,.0f}".format,
}
"""By the end of a metric's name."""
_IN_OTHER_PLOTS = {
    *("max_abs_error", "max_rel_error", "tolerance_ratio"),
    *("median_ms", "p95_ms", "ci_low_ms", "ci_high_ms"),
}
_WITH_ITSELF = {"cosine": 1.0, "agreement": 1.0}
"""A difference from base has these figures, and base has them at 1 by definition."""
_AT_ANY_SHAPE = ("parameters", "file_bytes")
_SMALLEST_CHANGE = 0.01


def metric_name(metric: str) -> str:
    return _NAMES.get(metric) or metric.removesuffix("_bytes").removesuffix("_ms").replace("_", " ")


def amount(value: float, metric: str, result: Result) -> str:
    """Returns a metric's value as messages give it."""
    if metric.endswith("score"):
        return wording.score(value, is_share=scores_a_share(result))
    formats = (each for ending, each in _FORMATS.items() if metric.endswith(ending))
    return next(formats, wording.figure)(value)


def scores_a_share(result: Result) -> bool:
    """Whether its score is a share of right answers, as top-1 is and an MAE is not."""
    summaries = [result.summary, result.base.summary if result.base else ""]
    sides = [result.metrics, result.base.metrics if result.base else {}]
    return any(
        name.endswith("score") and wording.score(value, is_share=True) in summary
        for metrics, summary in zip(sides, summaries, strict=True)
        for name, value in metrics.items()
    )


def shape_label(result: Result) -> str:
    return ", ".join(f"{name}={size}" for name, size in result.shape.items())


@dataclass(frozen=True)
class Bar:
    figure: str
    length: float
    """As a share of the longer of the two."""


@dataclass(frozen=True)
class MetricChange:
    label: str
    base: Bar
    head: Bar
    difference: str
    standing: Standing


def metric_changes(results: Sequence[Result], environment: Environment) -> list[MetricChange]:
    moves = [
        (result, metric, base[metric])
        for result in sorted(results, key=standing)
        if (base := _on_base(result))
        for metric in result.metrics
        if metric in base and _stands_out(result, metric, base)
    ]
    # Two suites may both give a figure, such as the plan's size.
    once: dict[Hashable, MetricChange] = {}
    for result, metric, before in moves:
        same = metric, before, result.metrics[metric], metric.endswith("score") and result.precision
        once.setdefault(same, _change(result, metric, before, environment))
    return list(once.values())


def _on_base(result: Result) -> dict[str, float]:
    own = result.base.metrics if result.base else {}
    return own | _WITH_ITSELF if result.role == "difference" else own


def _stands_out(result: Result, metric: str, base: dict[str, float]) -> bool:
    before, now = base[metric], result.metrics[metric]
    if metric in _IN_OTHER_PLOTS or amount(before, metric, result) == amount(now, metric, result):
        return False
    if metric == "reference_score" and (before, now) == (
        base.get("score"),
        result.metrics.get("score"),
    ):
        return False
    large = abs(now - before) >= _SMALLEST_CHANGE * abs(before)
    return large or metric == "score" or is_failing(result)


def _change(result: Result, metric: str, before: float, environment: Environment) -> MetricChange:
    now = result.metrics[metric]
    longest = max(abs(before), abs(now)) or 1.0
    base, head = (
        Bar(
            amount(v, metric, result),
            max(v, 0) / longest if metric == "cosine" else abs(v) / longest,
        )
        for v in (before, now)
    )
    if metric in _WITH_ITSELF and result.role == "difference":
        difference = ""
    elif metric.endswith("score") and scores_a_share(result):
        difference = f"{round(100 * (now - before), 1) + 0.0:+.1f} points"
    elif before > 0 and now >= 0:
        difference = growth(before, now)
    else:
        difference = ""
    parts = [metric_name(metric), check_title(result), evidence(result, environment)]
    at = "" if metric in _AT_ANY_SHAPE else shape_label(result)
    label = " · ".join(filter(None, [*parts, at]))
    return MetricChange(label, base, head, difference, standing(result))
