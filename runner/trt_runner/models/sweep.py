"""The shapes that a sweep covers, and what it finds at them."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trt_ci.config.schema import Dim
from trt_runner.models.profiles import Sizes
from trt_runner.models.vectors import UNKNOWN, Size, Vector, array, vector

MOST_SHAPES = 2_000_000
"""In one pass. A profile with more has a pass for each dimension, with a sample of the others."""

Dims = tuple[Size, ...]
Kind = Literal["misfit", "index", "nan", "empty", "rank", "window", "frozen"]
"""Shapes that do not fit; an index past its table; a factor, computed from sizes, that is not
finite; an empty tensor where values are needed; a Squeeze that drops a dynamic axis; a pooling
window that TensorRT keeps and ONNX Runtime drops; an output whose batch axis has a fixed size."""


@dataclass(frozen=True)
class Grid:
    """Every combination of some sizes of each dimension."""

    sizes: Mapping[str, NDArray[np.int64]]

    @cached_property
    def vectors(self) -> dict[str, Size]:
        return dict(zip(self.sizes, map(vector, np.ix_(*self.sizes.values())), strict=True))

    def holds(self, sizes: Sizes) -> bool:
        return all(sizes[name] in own for name, own in self.sizes.items())

    def at(self, size: Size, sizes: Sizes) -> Any:
        """Returns its value at a shape of the grid, or None if that is unknown."""
        if not isinstance(size, Vector) or size is UNKNOWN:
            return None if size is UNKNOWN else size
        places = (int(np.searchsorted(own, sizes[name])) for name, own in self.sizes.items())
        lengths = size.values.shape
        return size.values[tuple(p % n for p, n in zip(places, lengths, strict=True))].item()

    def varying(self, size: Size) -> list[str]:
        """Returns the dimensions that it depends on."""
        return [name for name, n in zip(self.sizes, array(size).shape, strict=False) if n > 1]

    def first(self, condition: Size) -> Sizes:
        """Returns the first shape at which it holds, with the other dimensions at their least."""
        holds = array(condition)
        places = np.unravel_index(holds.argmax(), holds.shape or (1,) * len(self.sizes))
        return {
            name: int(own[p]) for (name, own), p in zip(self.sizes.items(), places, strict=True)
        }


@dataclass(frozen=True)
class Plan:
    grids: list[Grid]
    covered: int
    total: int


def count_of(dim: Dim) -> int:
    """Returns how many sizes a dimension has."""
    return max(1, (dim.max - dim.min) // dim.multiple_of + 1)


def plan_of(dims: Mapping[str, Dim]) -> Plan:
    """Returns the grids that cover a profile, or as much of it as ``MOST_SHAPES`` allows."""
    counts = {name: count_of(dim) for name, dim in dims.items()}
    if (total := math.prod(counts.values())) <= MOST_SHAPES:
        return Plan(
            [Grid({name: _some(dims[name], n) for name, n in counts.items()})], total, total
        )
    whole = {name: min(n, MOST_SHAPES // 4) for name, n in counts.items()}

    def passes(most: int) -> list[dict[str, int]]:
        few = {name: min(n, most) for name, n in whole.items()}
        return [few, *(few | {name: n} for name, n in whole.items() if n > most)]

    most = 1
    while most < max(whole.values()) and all(
        math.prod(each.values()) <= MOST_SHAPES for each in passes(2 * most)
    ):
        most *= 2
    few, *long = passes(most)
    shared = math.prod(few.values())
    covered = shared + sum(math.prod(each.values()) - shared for each in long)
    grids = [
        Grid({name: _some(dims[name], n) for name, n in each.items()}) for each in long or [few]
    ]
    return Plan(grids, covered, total)


def _some(dim: Dim, most: int) -> NDArray[np.int64]:
    """Returns so many of its sizes, in order. Those of a smaller number are among them."""
    every = range(dim.min, max(dim.min, dim.max) + 1, dim.multiple_of)
    if len(every) <= most:
        return np.arange(every.start, every.stop, every.step)
    chosen, rng = dict.fromkeys([dim.opt, dim.max, dim.min][:most]), random.Random(0)
    lowest = iter(every)
    while len(chosen) < most:
        chosen[next(lowest) if len(chosen) % 2 else rng.choice(every)] = None
    return np.sort(np.fromiter(chosen, np.int64))


@dataclass(frozen=True)
class Suspect:
    """A node that the rules expect to go wrong. Only a run makes it a failure."""

    tag: str
    kind: Kind
    where: Size
    tensor: str
    """The one that shows it in a run that does not fail."""
