"""A result's metrics and labels as the page writes them. A metric's name ends in its unit."""

from collections.abc import Callable

from trt_ci import wording
from trt_ci.results import Result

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
