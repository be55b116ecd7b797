"""Arithmetic on all the sizes of a profile at once.

Each dimension of the profile has an axis of its own, and a vector is only as large as the axes that
it depends on. Equal vectors are one object, so that comparing or hashing them costs nothing.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Vector, Size], Size], ...]:
    return (lambda a, b: apply(function, a, b)), (lambda a, b: apply(function, b, a))


class Vector:
    """A number or a truth value that differs from one shape of the profile to another."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.mod)
    __and__, __rand__ = _operators(np.logical_and)
    __or__, __ror__ = _operators(np.logical_or)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)


Size = int | Vector
"""A dimension, an element of a shape tensor, or a condition on them."""
UNKNOWN = Vector(np.empty(0))
"""What only a run can tell. All that is computed from it is unknown too."""

_VECTORS: weakref.WeakValueDictionary[Hashable, Vector] = weakref.WeakValueDictionary()


def vector(values: NDArray[Any]) -> Size:
    """Returns the values without the axes along which they repeat, or the one number left."""
    for axis in (axis for axis, length in enumerate(values.shape) if length > 1):
        if (values == (first := values.take([0], axis))).all():
            values = first
    if values.size == 1:
        return values.item()  # type: ignore[no-any-return]
    content = values.tobytes()
    new = Vector(np.frombuffer(content, values.dtype).reshape(values.shape))
    return _VECTORS.setdefault((values.shape, values.dtype, content), new)


def array(size: Size) -> NDArray[Any]:
    return size.values if isinstance(size, Vector) else np.asarray(size)


def apply(function: Callable[..., Any], *sizes: Size) -> Size:
    """Returns what an elementwise NumPy function gives at each shape."""
    if UNKNOWN in sizes:
        return UNKNOWN
    # Past a node that fails at some shapes, the sizes there are arbitrary and may be zero.
    with np.errstate(all="ignore"):
        return vector(np.asarray(function(*map(array, sizes))))


def equal(a: Size, b: Size) -> Size:
    return True if a is b is not UNKNOWN else apply(np.equal, a, b)


def negated(condition: Size) -> Size:
    return apply(np.logical_not, condition)


def where(condition: Size, a: Size, b: Size) -> Size:
    if not isinstance(condition, Vector) or a == b:
        return a if condition else b
    return apply(np.where, condition, a, b)


def minimum(*sizes: Size) -> Size:
    return functools.reduce(functools.partial(apply, np.minimum), sizes)


def maximum(*sizes: Size) -> Size:
    return functools.reduce(functools.partial(apply, np.maximum), sizes)


def product(sizes: Iterable[Size]) -> Size:
    # Constants and short vectors first, so that a large one is made only once.
    ordered = sorted(sizes, key=lambda size: array(size).size)
    return functools.reduce(operator.mul, ordered, 1)


def any_of(conditions: Iterable[Size]) -> Size:
    return functools.reduce(operator.or_, conditions, False)
