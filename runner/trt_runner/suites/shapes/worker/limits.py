"""From one failing size to the rule that it breaks. Pure: it only asks what happens at a size."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from trt_ci.config.schema import Dim
from trt_runner.models.profiles import Sizes

_WIDEST_STRIDE = 1024

Verdict = bool | None
"""True: it works. False: it has the failure. None: another failure is in the way."""


@dataclass(frozen=True)
class Limit:
    """The sizes of one dimension that work."""

    name: str
    low: int
    high: int
    multiple_of: int
    examples: tuple[int, ...] = ()
    """Set where the working sizes follow no rule that a profile could state."""

    def allows(self, size: int) -> bool:
        if self.examples:
            return size in self.examples
        return self.low <= size <= self.high and size % self.multiple_of == 0

    def lost(self, dim: Dim) -> int:
        """Counts the dimension's sizes that do not work."""
        working = len(self.examples) or (self.high - self.low) // self.multiple_of + 1
        return (dim.max - dim.min) // dim.multiple_of + 1 - working

    def narrowed(self, dim: Dim) -> Dim:
        opt = min(max(dim.opt - dim.opt % self.multiple_of, self.low), self.high)
        return Dim.model_construct(
            min=self.low, opt=opt, max=self.high, multiple_of=self.multiple_of
        )


def culprits(failing: Sizes, working: Sizes, works: Callable[[Sizes], Verdict]) -> Sizes:
    """Returns the fewest of the failing dimensions that still fail in the working shape."""
    needed = {name: size for name, size in failing.items() if size != working[name]}
    for name in list(needed):
        others = {other: size for other, size in needed.items() if other != name}
        if others and works(working | others) is False:
            needed = others
    return needed


def find_limit(name: str, dim: Dim, good: int, bad: int, works: Callable[[int], Verdict]) -> Limit:
    known: dict[int, Verdict] = {good: True, bad: False}

    def ask(size: int) -> Verdict:
        if dim.min <= size <= dim.max and size not in known:
            known[size] = works(size)
        return known.get(size)

    def those(verdict: bool) -> list[int]:
        return sorted(size for size, found in known.items() if found is verdict)

    for size in (dim.min, dim.opt, dim.max):
        ask(size)
    step = dim.multiple_of
    for _round in range(8):
        low, high = (_edge(those(True), those(False), side, step, ask) for side in (-1, 1))
        # What looks like an edge may be only a gap between two multiples.
        for stride in _strides(those(True), step):
            ask(high + stride)
            ask(low - stride)
            ask(low + stride)
        for size in (high - step, (low + high) // (2 * step) * step):
            ask(size)
        good_sizes = those(True)
        low, high = good_sizes[0], good_sizes[-1]
        gaps = [size for size in those(False) if low < size < high and size % step == 0]
        if not gaps and all(ask(size) is not True for size in (low - step, high + step)):
            return Limit(name, low, high, step)
        fitting = [m for m in _strides(good_sizes, step) if all(gap % m for gap in gaps)]
        if not fitting:
            break
        step = fitting[0]
    good_sizes = those(True)
    return Limit(name, good_sizes[0], good_sizes[-1], dim.multiple_of, tuple(good_sizes))


def _strides(good: list[int], step: int) -> list[int]:
    """Returns the multiples of ``step`` that divide every working size."""
    common = math.gcd(*good)
    return [m for m in range(step, min(common, _WIDEST_STRIDE) + 1, step) if common % m == 0] or [
        step
    ]


def _edge(
    good: list[int], bad: list[int], side: int, step: int, ask: Callable[[int], Verdict]
) -> int:
    """Bisects from the outermost working size toward the nearest failing one beyond it."""
    inside = good[-1] if side > 0 else good[0]
    beyond = [size for size in bad if (size - inside) * side > 0]
    on_grid = [size for size in beyond if size % step == 0]
    if not beyond:
        return inside
    outside = (min if on_grid else max)(on_grid or beyond, key=lambda size: size * side)
    while (steps := (abs(outside - inside) - 1) // step) > 0:
        middle = inside + side * step * ((steps + 1) // 2)
        near = (middle + offset * step for offset in (0, 1, -1, 2, -2))
        between = [size for size in near if min(inside, outside) < size < max(inside, outside)]
        if (size := next((size for size in between if ask(size) is not None), None)) is None:
            break
        inside, outside = (size, outside) if ask(size) else (inside, size)
    return inside
