"""Sums up the differences of many runs, in figures that base and head can be compared by."""

import math
from collections.abc import Iterable, Sequence

from trt_ci.summary.selection import grouped
from trt_runner.execution.comparison.agreement import Difference
from trt_runner.execution.comparison.tolerance import FEW_VALUES

_STEADY_SIZE = 256
"""From this many values on, one run's error says something by itself."""
_CHANCE_COUNT = 10
_LARGEST = 1e30
_LEAST_SPREAD = 0.1
"""As a share of the norm, for an output whose values are all alike."""


def share(count: int, size: int) -> float:
    """Returns ``count`` as a share of ``size``, padded since a handful can double by chance."""
    return (count + _CHANCE_COUNT) / (size + _CHANCE_COUNT) if count else 0.0


def by_output(differences: Iterable[Difference]) -> dict[str, list[Difference]]:
    return grouped(differences, lambda difference: difference.name)


def error_sizes(differences: Iterable[Difference]) -> dict[str, float]:
    """Returns how wrong each wrong output is over all inputs, for ``Failure.errors``.

    A size has no unit and rests on many values, so that retraining moves it little.
    """
    wrong = (runs for runs in by_output(differences).values() if any(run.problem for run in runs))
    return {name: size for runs in wrong for name, size in _sizes_of_one(runs).items()}


def _sizes_of_one(runs: Sequence[Difference]) -> dict[str, float]:
    name, size = runs[0].name, sum(run.size for run in runs)
    if any(run.problem and not run.size for run in runs):
        return {f"{name} (type or shape)": 1.0}
    if runs[0].is_integer:
        return {name: share(sum(run.beyond for run in runs), size)}
    # A run of its own shows what got worse at one shape only.
    steady = [[run] for run in runs if run.size >= _STEADY_SIZE]
    sizes = {name: max(map(relative_error, [runs, *steady]))}
    if lost := sum(run.non_finite for run in runs):
        sizes[f"{name} (not finite)"] = share(lost, size)
    return sizes


def relative_error(runs: Sequence[Difference]) -> float:
    """Returns the error's L2 norm over the reference's. A non-finite value counts as zero."""
    error = math.hypot(*(run.error_norm for run in runs))
    return min(error / (math.hypot(*(run.reference_norm for run in runs)) or 1), _LARGEST)


def error_in_spread(runs: Sequence[Difference]) -> float:
    """Returns one output's error as a share of how far the reference's values lie from their mean.

    For integers it is the root of the share that differ.
    """
    size = sum(run.size for run in runs)
    if not size or any(run.non_finite for run in runs):
        return math.inf if any(run.problem for run in runs) else 0.0
    if runs[0].is_integer:
        return math.sqrt(sum(run.beyond for run in runs) / size)
    energy = sum(run.reference_norm**2 for run in runs)
    varying = energy - sum(run.reference_sum for run in runs) ** 2 / size
    spread = math.sqrt(max(varying, _LEAST_SPREAD**2 * energy))
    return math.hypot(*(run.error_norm for run in runs)) / (spread or 1)


def lowest_cosine(runs: Sequence[Difference]) -> float:
    """Returns one output's lowest cosine: of all runs together, or of any one.

    A run with few values has any cosine by chance, so it counts only together with the rest.
    """
    dot = sum(run.cosine * run.actual_norm * run.reference_norm for run in runs)
    norms = math.hypot(*(run.actual_norm for run in runs))
    norms *= math.hypot(*(run.reference_norm for run in runs))
    overall = dot / norms if norms else min(run.cosine for run in runs)
    return min([overall, *(run.cosine for run in runs if run.size >= FEW_VALUES)])


def metrics_of(differences: Sequence[Difference]) -> dict[str, float]:
    """Returns the worst of each figure."""
    # The distance between two indices would drown the others.
    differences = [d for d in differences if not d.is_integer] or differences
    return {
        "max_abs_error": max((d.max_abs_error for d in differences), default=0),
        "max_rel_error": max((d.max_rel_error for d in differences), default=0),
        "cosine": min((d.cosine for d in differences), default=1),
        "tolerance_ratio": max((d.tolerance_ratio for d in differences), default=0),
    }
