"""A few numbers that stand for a tensor, so that two models' tensors can be matched by value."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.summary.selection import grouped

_BUCKETS = 61
"""A prime, so that no axis of a usual tensor lines up with the buckets."""
_MASKED = 6e4
_DIRECTION = np.full(_BUCKETS, _BUCKETS**-0.5)
_ROUNDING = 1.001
_AT_ONCE = 256
_FIRST, _SURELY = 4096, 4
_ROWS = 1024
"""So many at a time stay in the processor's cache."""


@dataclass(frozen=True)
class Sketch:
    """A random projection: the distance between two is about that between their tensors."""

    size: int
    projection: NDArray[np.float64]

    def is_near(self, other: "Sketch", share: float) -> bool:
        distance = np.linalg.norm(self.projection - other.projection)
        return self.size == other.size and bool(distance <= share * np.linalg.norm(self.projection))


def sketch_of(tensor: NDArray[Any]) -> Sketch:
    values, projection = tensor.reshape(-1), np.zeros(_BUCKETS)
    weights = _weights(max(_ROWS, 1 << (values.size // _BUCKETS).bit_length()))
    for start in range(0, values.size, _ROWS * _BUCKETS):
        given = values[start : start + _ROWS * _BUCKETS]
        part = np.zeros(-(-given.size // _BUCKETS) * _BUCKETS)
        part[: given.size] = given
        if not -_MASKED < part.min() <= part.max() < np.inf:
            # A mask's huge values would drown the rest, and exporters differ in which they use.
            part[~np.isfinite(part) | (part <= -_MASKED)] = -1
        rows = part.reshape(-1, _BUCKETS)
        projection += weights[start // _BUCKETS :][: len(rows)] @ rows
    return Sketch(tensor.size, projection)


def are_near(tensor: NDArray[Any], other: NDArray[Any], share: float) -> bool:
    """Whether two tensors of one shape are close. Most that are not show it at their start."""
    ours, theirs = tensor.reshape(-1), other.reshape(-1)
    if ours.size > _FIRST and ours.dtype.char in "fd":
        first = (sketch_of(values[:_FIRST]).projection for values in (ours, theirs))
        with np.errstate(all="ignore"):
            if np.linalg.norm(np.subtract(*first)) > _SURELY * share * np.linalg.norm(ours):
                return False
    return sketch_of(ours).is_near(sketch_of(theirs), share)


@functools.cache
def _weights(count: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).standard_normal(count)


class SketchSet:
    def __init__(self, sketches: Iterable[Sketch], share: float) -> None:
        """Holds any sketch that is within ``share`` of its own length from one of these."""
        by_size = grouped(sketches, lambda sketch: sketch.size)
        self._share = share
        self._by_size = {size: _in_order(alike) for size, alike in by_size.items()}

    def __contains__(self, sketch: Sketch) -> bool:
        if sketch.size not in self._by_size:
            return False
        positions, rows = self._by_size[sketch.size]
        reach = self._share * np.linalg.norm(sketch.projection)
        # Two points are at least as far apart as their positions along any one direction.
        position, margin = sketch.projection @ _DIRECTION, reach * _ROUNDING
        start = np.searchsorted(positions, position - margin, "left")
        stop = np.searchsorted(positions, position + margin, "right")
        # In parts, since thousands of weights may be equal, and the first is enough.
        parts = (rows[at : min(at + _AT_ONCE, stop)] for at in range(start, stop, _AT_ONCE))
        distances = (np.linalg.norm(part - sketch.projection, axis=1) for part in parts)
        return any((each <= reach).any() for each in distances)


def _in_order(sketches: list[Sketch]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    rows = np.stack([sketch.projection for sketch in sketches])
    positions = rows @ _DIRECTION
    order = np.argsort(positions)
    return positions[order], rows[order]
