"""The shapes at which a model and its rewrite are compared, and each tensor's shape at them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.execution.session import ModelSession
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.onnx.sweep.propagation import Propagation
from trt_runner.models.profiles import ShapeProfile, Sizes
from trt_runner.models.vectors import UNKNOWN, Size, any_of, array, equal, negated, vector

_ODD = (3, 7, 5, 11)
_SMALLEST, _MOST_SUSPECTS = 512, 4
_FAR = 1024
"""Times a dimension's max. Only there may a count of strides or chunks first grow."""


def probes(profile: ShapeProfile) -> list[Sizes]:
    """Returns the corners, a small odd shape, and shapes with axes of size 1, the least first.

    Size 1 is tried even outside the profile, since that is where ranks and broadcasts change. So
    is a batch of 2, which a rewrite for batch 1 must not lose.
    """
    low, usual, high = map(profile.corner, ("min", "opt", "max"))
    odd = {
        name: min(dim.max, dim.min + (_ODD[index % len(_ODD)] - 1) * dim.multiple_of)
        for index, (name, dim) in enumerate(profile.dims.items())
    }
    found = [low, odd, usual, high, dict.fromkeys(low, 1), *(odd | {name: 1} for name in odd)]
    if batch := batch_dimension(profile):
        found.append(high | {batch: low[batch]})
        found += [low | {batch: 2}] if high[batch] == 1 else []
    return sorted({tuple(sizes.values()): sizes for sizes in found}.values(), key=volume)


def volume(sizes: Sizes) -> int:
    return math.prod(max(1, size) for size in sizes.values())


@dataclass
class ProbeSweep:
    """A sweep in which each dynamic size is a vector, with one element for each of many shapes.

    Every dimension varies, so a size that comes out as a number does not depend on the profile.
    """

    session: ModelSession

    @cached_property
    def _sizes(self) -> dict[str, NDArray[np.int64]]:
        """Each dimension at the probes, beyond its max, and at each of its smallest sizes."""
        profile = self.session.profiles[0]
        dims, usual = profile.dims.items(), profile.corner("opt")
        shapes = [*probes(profile), {name: 2 * dim.max + 2 for name, dim in dims}]
        for name, dim in dims:
            every = range(dim.min, dim.max + 1, dim.multiple_of)
            shapes += [usual | {name: size} for size in (*every[:_SMALLEST], _FAR * dim.max)]
        return {name: np.array([sizes[name] for sizes in shapes]) for name in usual}

    @cached_property
    def propagation(self) -> Propagation:
        profile = self.session.profiles[0]
        vectors: Any = {name: vector(sizes) for name, sizes in self._sizes.items()}
        working = self.session.onnx.working
        return Propagation(working, profile.shapes(vectors), profile.values(vectors), {})

    @cached_property
    def batch_name(self) -> str | None:
        """The dimension that counts samples: by its name, or as every input's first axis."""
        profile = self.session.profiles[0]
        leading = {axes[0] for axes in profile.axes.values() if axes}
        first = str(leading.pop()) if len(leading) == 1 else ""
        return batch_dimension(profile) or (first if first in profile.dims else None)

    @cached_property
    def batch(self) -> Size | None:
        name = self.batch_name
        return vector(self._sizes[name]) if name else None

    def largest(self, size: Size) -> int | None:
        """Returns the most that a size is inside the profile, if that is known."""
        if size is UNKNOWN:
            return None
        return int(np.where(self._inside, array(size), 0).max())

    def is_one(self, size: Size) -> bool:
        """Whether a size is 1, or is a batch that each profile holds at 1."""
        dims = (profile.dims.get(self.batch_name or "") for profile in self.session.profiles)
        return size == 1 or (size is self.batch and all(dim and dim.max == 1 for dim in dims))

    def needs_batch_of_one(self) -> bool:
        """Whether some node's shapes fit at batch 1, and not at a larger batch of the profile."""
        if self.batch is None:
            return False
        single = array(self.batch) == 1
        misfits = (s.where for s in self.propagation.suspects if s.kind == "misfit")
        failing = (array(where) & self._inside for where in misfits if where is not UNKNOWN)
        return any(at[~single].any() and not at[single].any() for at in failing)

    def misfits_inside(self) -> bool:
        """Whether some node's shapes do not fit, at some size of the profile."""
        return bool(self._sizes and (array(self._misfits) & self._inside).any())

    def disagreements(self, other: "ProbeSweep") -> list[Sizes]:
        """Returns the least sizes at which only a rewrite fails, or an output changes shape."""
        ours, theirs = self.propagation.shapes, other.propagation.shapes
        differs = [other._misfits]
        for name in ours.keys() & theirs.keys() & set(self.session.onnx.working.outputs):
            pairs = zip(ours[name], theirs[name], strict=False)
            differs += [negated(equal(*pair)) for pair in pairs if UNKNOWN not in pair]
        where = np.flatnonzero(array(any_of(differs) & negated(self._misfits)))
        found = ({name: int(sizes[at]) for name, sizes in self._sizes.items()} for at in where)
        dims = self.session.profiles[0].dims.items()
        runnable = (each for each in found if all(each[n] != _FAR * dim.max for n, dim in dims))
        return sorted(runnable, key=volume)[:_MOST_SUSPECTS]

    @property
    def _misfits(self) -> Size:
        misfits = (each.where for each in self.propagation.suspects if each.kind == "misfit")
        return any_of(where for where in misfits if where is not UNKNOWN)

    @cached_property
    def _inside(self) -> NDArray[np.bool_]:
        dims, sizes = self.session.profiles[0].dims.items(), self._sizes
        return np.asarray(np.all([(d.min <= sizes[n]) & (sizes[n] <= d.max) for n, d in dims], 0))
