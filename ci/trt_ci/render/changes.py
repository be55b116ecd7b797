"""Any metric that differs between base and head, as a pair of bars. No suite needs more."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from trt_ci.render.figures import amount, metric_name, scores_a_share, shape_label
from trt_ci.results import Environment, Result
from trt_ci.summary.evidence import evidence
from trt_ci.summary.findings import check_title
from trt_ci.summary.standing import Standing, is_failing, standing
from trt_ci.wording import growth

_IN_OTHER_PLOTS = {
    *("max_abs_error", "max_rel_error", "tolerance_ratio"),
    *("median_ms", "p95_ms", "ci_low_ms", "ci_high_ms"),
}
_WITH_ITSELF = {"cosine": 1.0, "agreement": 1.0}
"""A difference from base has these figures, and base has them at 1 by definition."""
_AT_ANY_SHAPE = ("parameters", "file_bytes")
_SMALLEST_CHANGE = 0.01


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
