"""Which sizes to try."""

import itertools
import math
import random
from collections.abc import Iterator

from trt_ci.config.schema import Dim
from trt_runner.models.profiles import ShapeProfile, Sizes, distinct

_SEEDED = 4
_SMALL_SHARE = 0.02


def corners(profile: ShapeProfile) -> list[Sizes]:
    return distinct([profile.corner(which) for which in ("min", "opt", "max")])


def beyond_corners(
    profile: ShapeProfile, anchor: Sizes, budget: int, *, fill: bool = False
) -> list[Sizes]:
    """Returns the sizes most likely to fail first, so that a small budget cuts the least.

    ``anchor`` is the smallest size known to work. Guessed dimensions stay at it, since a failure
    at an odd size of a guessed range would tell nothing. ``fill`` spends the whole budget.
    """
    free = {
        name: dim
        for name, dim in profile.dims.items()
        if name in profile.sources and dim.max > dim.min
    }
    opt = anchor | {name: dim.opt for name, dim in free.items()}
    # All odd at once is tried low in the range, where it is cheap; each alone, beside opt.
    sizes = [anchor | {name: _odd(dim, dim.min + dim.multiple_of) for name, dim in free.items()}]
    sizes += [anchor | {name: dim.max} for name, dim in free.items()]
    sizes += [opt | {name: dim.min} for name, dim in free.items()]
    sizes += [anchor | {name: _odd(dim, dim.opt)} for name, dim in free.items()]
    sizes += _seeded(free, anchor, 8 * budget if fill else _SEEDED)
    every = itertools.product(
        *(range(d.min, d.max + 1, d.multiple_of)[:budget] for d in free.values())
    )
    # Draws repeat in a small range, all of which the budget may hold.
    for combination in itertools.islice(every, budget if fill else 0):
        sizes.append(anchor | dict(zip(free, combination, strict=True)))
    known = corners(profile)
    return [size for size in distinct(sizes) if size not in known][: max(0, budget - len(known))]


def cheapest(probes: list[Sizes], corners: int) -> list[Sizes]:
    """Returns the corners, the probe after them, and those that together add little work."""
    kept, room = probes[: corners + 1], _SMALL_SHARE * sum(map(volume, probes[:corners]))
    for sizes in sorted(probes[corners + 1 :], key=volume):
        if (room := room - volume(sizes)) >= 0:
            kept.append(sizes)
    return kept


def volume(sizes: Sizes) -> int:
    return math.prod(max(1, size) for size in sizes.values())


def _odd(dim: Dim, beside: int) -> int:
    """Returns an odd multiple of the dimension's step."""
    step = dim.multiple_of
    near = (beside + offset * step for offset in (0, 1, -1, 2, -2))
    return next((n for n in near if dim.min < n < dim.max and n // step % 2), dim.opt)


def _seeded(free: dict[str, Dim], anchor: Sizes, draws: int) -> Iterator[Sizes]:
    """Draws sizes on a log scale: small ones are cheap, and find failures as well as large."""
    rng = random.Random(0)
    for _ in range(draws):
        sizes = dict(anchor)
        for name, dim in free.items():
            steps = (dim.max - dim.min) // dim.multiple_of
            sizes[name] = dim.min + dim.multiple_of * round(
                math.exp(rng.uniform(0, math.log(steps)))
            )
        yield sizes
