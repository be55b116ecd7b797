"""Puts into words the shapes at which a sweep found a node to fail."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.config.schema import Dim
from trt_ci.wording import listing
from trt_runner.models.profiles import code_of
from trt_runner.models.sweep import Grid, count_of
from trt_runner.models.vectors import Size, array
from trt_runner.suites.shapes.worker.limits import Limit

_MOST_LISTED, _MOST_CODES = 4, 1024
_JOINT: dict[str, Callable[[Any, Any], Any]] = {"+": np.add, "×": np.multiply, "−": np.subtract}


@dataclass(frozen=True)
class Condition:
    words: str
    """Such as ``seq is a multiple of 13``."""
    dims: list[str]
    """Those that it depends on. The counts are of their combinations."""
    failing: int
    total: int
    sizes: list[int] = field(default_factory=list)
    """The least ``code_of`` each failing combination, unless it ``is_sampled``."""
    limits: dict[str, Limit] = field(default_factory=dict)
    """Set where a narrower profile can leave out exactly these shapes."""
    works_if_equal: bool = False
    is_sampled: bool = False
    """The sweep had only some of the combinations."""


def condition_of(grid: Grid, dims: Mapping[str, Dim], where: Size) -> Condition:
    names, fails = grid.varying(where), array(where).squeeze()
    if not names:
        return Condition("", [], 1, 1)
    sizes = [grid.sizes[name] for name in names]
    words, limits = _each_alone(names, sizes, fails, dims) or (_jointly(names, sizes, fails), {})
    equal = np.equal.outer(*sizes) if len(names) == 2 else np.zeros(fails.shape, bool)
    is_sampled = fails.size < math.prod(count_of(dims[name]) for name in names)
    codes = [] if is_sampled else np.sort(code_of(np.ix_(*sizes))[fails])[:_MOST_CODES].tolist()
    return Condition(
        words,
        names,
        int(fails.sum()),
        fails.size,
        codes,
        limits,
        works_if_equal=equal.sum() > 1 and not fails[equal].any() and fails[~equal].mean() > 0.25,
        is_sampled=is_sampled,
    )


def _each_alone(
    names: list[str], sizes: list[NDArray[Any]], fails: NDArray[Any], dims: Mapping[str, Dim]
) -> tuple[str, dict[str, Limit]] | None:
    """Returns the words for conditions on single dimensions, of which any or all must hold."""
    others = [tuple(np.delete(range(fails.ndim), axis)) for axis in range(fails.ndim)]
    for word, project, join in (("or", np.all, np.logical_or), ("and", np.any, np.logical_and)):
        parts = [project(fails, axes) for axes in others]
        if (join.reduce(np.meshgrid(*parts, indexing="ij")) == fails).all():
            each = list(zip(names, sizes, parts, strict=True))
            limits = {
                name: found for name, *own in each if (found := _limit(name, dims[name], *own))
            }
            words = [
                _words(name, *own) or f"{name} is {listing(own[0][own[1]].tolist(), _MOST_LISTED)}"
                for name, *own in each
            ]
            narrows = word == "or" and len(limits) == len(names)
            return (", or " if word == "or" else " and ").join(words), limits if narrows else {}
    return None


def _jointly(names: list[str], sizes: list[NDArray[Any]], fails: NDArray[Any]) -> str:
    """Returns the words for a condition on the dimensions' sum, product or difference."""
    for sign, function in itertools.islice(_JOINT.items(), 3 if len(names) == 2 else 2):
        values = function.reduce(np.meshgrid(*sizes, indexing="ij"))  # type: ignore[attr-defined]
        failing, every = np.unique(values[fails]), np.unique(values)
        bad = np.isin(every, failing)
        if sign == "−" and (fails == (values != 0)).all():
            return f"{names[0]} differs from {names[1]}"
        is_enough = not np.isin(values[~fails], failing).any()
        if is_enough and (words := _words(f" {sign} ".join(names), every, bad)):
            return words
    return f"{listing(names)} have certain sizes together"


def _words(name: str, sizes: NDArray[Any], fails: NDArray[Any]) -> str:
    """Returns the rule that the failing sizes follow, or nothing if they follow no simple one."""
    failing, working = sizes[fails], sizes[~fails]
    inside = (sizes >= working[0]) & (sizes <= working[-1])
    ends = [f"below {working[0]}"] * bool(fails[0]) + [f"above {working[-1]}"] * bool(fails[-1])
    if not fails[inside].any():
        return f"{name} is {f'not {working[0]}' if len(ends) > len(working) else ' or '.join(ends)}"
    for chosen, negation in ((fails, ""), (~fails, "not ")):
        if remainder := _remainder(sizes, chosen):
            return f"{name} is {negation}{remainder}"
    if remainder := _remainder(sizes[inside], ~fails[inside]):
        return f"{name} is {', '.join(ends)} or not {remainder}"
    if len(failing) <= _MOST_LISTED:
        return f"{name} is {' or '.join(map(str, failing))}"
    if len(working) <= _MOST_LISTED:
        return f"{name} is neither {' nor '.join(map(str, working))}"
    if fails[(sizes >= failing[0]) & (sizes <= failing[-1])].all():
        return f"{name} is from {failing[0]} to {failing[-1]}"
    return ""


def _remainder(sizes: NDArray[Any], chosen: NDArray[Any]) -> str:
    """Returns the words for the chosen sizes if they are all those with one remainder."""
    own = sizes[chosen]
    if len(own) < 3:
        return ""
    step = int(np.gcd.reduce(np.diff(own)))
    if (chosen != (sizes % step == (left := own[0] % step))).any():
        return ""
    if step == 2:
        return "odd" if left else "even"
    return f"{f'{left} more than ' if left else ''}a multiple of {step}"


def _limit(name: str, dim: Dim, sizes: NDArray[Any], fails: NDArray[Any]) -> Limit | None:
    """Returns the range that has the working sizes and no other, if there is one."""
    working = sizes[~fails]
    low, high = int(working[0]), int(working[-1])
    for step in (dim.multiple_of, int(np.gcd.reduce(working)) or 1):
        if (fails != ((sizes >= low) & (sizes <= high) & (sizes % step == 0))).all():
            return Limit(name, low, high, step)
    return None
