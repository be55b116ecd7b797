"""Compares runs that should give one answer."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.search import Arrays
from trt_runner.execution.comparison.tolerance import Rounding, rounding_of
from trt_runner.execution.session import ModelSession


def misses_of(session: ModelSession, pairs: Mapping[str, Arrays]) -> tuple[dict[str, float], float]:
    """Returns how many times its rounding each differing output is off, and the largest error."""
    rounding = rounding_of(session)
    found = [measure(name, other, plain, rounding) for name, (plain, other) in pairs.items()]
    wrong = [each for each in found if each.problem and each.name not in session.random_nodes]
    misses = {each.name: each.tolerance_ratio or float("inf") for each in wrong}
    return misses, max((each.max_abs_error for each in wrong), default=0)


def differ(plain: NDArray[Any], other: NDArray[Any]) -> bool:
    """Returns whether an inner tensor differs by more than rounding."""
    return bool(measure("", other, plain, Rounding("fp32")).problem)


def quantizes_dynamically(session: ModelSession) -> bool:
    """Returns whether it takes scales from whole tensors, which mixes all their values a little."""
    return any(operator.startswith("DynamicQuantize") for operator in session.task.facts.operators)
