"""The axes of the report page's plots. A place along one runs from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_ZERO_GAP = 0.14
_MOST_STEPS = 5
_LEAST_SPAN = 0.2


@dataclass(frozen=True)
class Axis:
    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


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
    """From a dimension's min to its max. Ticks are ``marked``, then those two where they fit."""

    def place(size: float) -> float:
        return min(max((size - low) / (high - low), 0.0), 1.0) if high > low else 0.5

    ticks: list[tuple[float, str]] = []
    for size in (*(size for size in marked if low < size < high), low, high):
        if all(abs(place(size) - taken) > 0.1 for taken, _ in ticks):
            ticks.append((place(size), str(size)))
    return Axis(place, sorted(ticks))


def heights(values: Sequence[float]) -> list[float]:
    """Each value's place between the lowest and the highest. A small change stays small."""
    # Halved, so that the distance between two finite numbers is finite too.
    low, high = min(values) / 2, max(values) / 2
    span = max(high - low, _LEAST_SPAN * abs(high))
    return [0.5 + (value / 2 - (low + high) / 2) / span if span else 0.5 for value in values]
