"""From timings to a verdict, with no assumption about their distribution."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.config.gates import DEFAULT_SLOWDOWN

LEAST_MILLISECONDS = 0.02
"""Less than this is within the jitter of launching any work at all."""
_SURE = 0.99


def median_interval(values: Sequence[float], confidence: float) -> tuple[float, float]:
    """Returns the narrowest symmetric pair of order statistics that holds the median so surely."""
    ordered, size = sorted(values), len(values)
    # Each binomial coefficient follows from the one before.
    rank, tail, ways, every = 0, 1, size, 2**size
    while (tail := tail + ways) / every <= (1 - confidence) / 2:
        rank += 1
        ways = ways * (size - rank) // (rank + 1)
    return ordered[rank], ordered[-1 - rank]


def describe(times: Sequence[float]) -> dict[str, float]:
    low, high = median_interval(times, 0.95)
    return {
        "median_ms": statistics.median(times),
        "p95_ms": sorted(times)[math.ceil(0.95 * len(times)) - 1],
        "ci_low_ms": low,
        "ci_high_ms": high,
    }


@dataclass(frozen=True)
class Comparison:
    """Head's time over base's, with its 99% interval."""

    ratio: float
    low: float
    high: float
    milliseconds: float
    allowed: float
    """The ratio from which head counts as slower."""

    @property
    def slower(self) -> bool:
        large = self.ratio >= self.allowed and self.milliseconds >= LEAST_MILLISECONDS
        return large and self.low > 1

    @property
    def settled(self) -> bool:
        """Whether the whole interval lies on one side of the least slowdown."""
        return not self.low < self.allowed < self.high


def compare(
    base: Sequence[float], head: Sequence[float], allowed: float = DEFAULT_SLOWDOWN.amount
) -> Comparison:
    """Takes the times of rounds that went base, head, head, base.

    Within a round, a drifting clock and a cache left warm favor neither side.
    """
    rounds = [(sum(base[i : i + 2]), sum(head[i : i + 2])) for i in range(0, len(base), 2)]
    ratios = [after / max(before, 1e-9) for before, after in rounds]
    gap = statistics.median(after - before for before, after in rounds) / 2
    return Comparison(statistics.median(ratios), *median_interval(ratios, _SURE), gap, allowed)
