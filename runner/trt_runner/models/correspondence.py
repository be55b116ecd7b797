"""Which of base's inputs, outputs and shapes stand for which of head's."""

import itertools
import math
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from trt_ci.config.schema import Dim
from trt_runner.models.facts import TensorSpec
from trt_runner.models.profiles import ShapeProfile, Sizes, elements

Names = dict[str, str]
"""Base's name for each of head's tensors that has a counterpart."""

_MOST_PERMUTED = 4


def pairings(head: Sequence[TensorSpec], base: Sequence[TensorSpec]) -> list[Names]:
    """Returns the ways to pair tensors, the likeliest first. Renamed ones may look alike."""
    shared = {spec.name for spec in head} & {spec.name for spec in base}
    ours, theirs = ([spec for spec in specs if spec.name not in shared] for specs in (head, base))
    renamed: list[tuple[TensorSpec, TensorSpec]] = []
    ranked = sorted(
        itertools.product(enumerate(ours), enumerate(theirs)),
        key=lambda pair: (_unlikeness(pair[0][1], pair[1][1]), abs(pair[0][0] - pair[1][0])),
    )
    for (_, new), (_, old) in ranked:
        free = all(new is not a and old is not b for a, b in renamed)
        same_role = bool(new.cache) == bool(old.cache)
        if free and same_role and (len(ours) == len(theirs) or _kind(new) == _kind(old)):
            renamed.append((new, old))
    olds = [old for _, old in renamed]
    orders = itertools.permutations(olds) if len(olds) <= _MOST_PERMUTED else iter([tuple(olds)])
    return [
        {name: name for name in sorted(shared)}
        | {new.name: old.name for (new, _), old in zip(renamed, order, strict=True)}
        for order in orders
        if all(_kind(one) == _kind(other) for one, other in zip(olds, order, strict=True))
    ]


def _kind(spec: TensorSpec) -> tuple[bool, int, bool]:
    return "float" in spec.dtype, len(spec.dims or []), bool(spec.cache)


def _unlikeness(new: TensorSpec, old: TensorSpec) -> tuple[bool, ...]:
    fixed = [[d if isinstance(d, int) else None for d in spec.true_dims] for spec in (new, old)]
    return (
        _kind(new) != _kind(old),
        fixed[0] != fixed[1],
        new.table != old.table,
        SequenceMatcher(None, new.name.lower(), old.name.lower()).ratio() < 0.6,
    )


def batch_dimension(profile: ShapeProfile, *, likely: bool = False) -> str | None:
    """Returns the dimension that counts samples, where its name or place leaves little doubt.

    With ``likely``, any unnamed first axis that all inputs share will do.
    """
    for name in profile.dims:
        if ":" not in name and ("batch" in name.lower() or name.lower() in ("b", "bs", "bsz")):
            return name
    shaped = [profile.axes[spec.name] for spec in profile.inputs if not spec.is_shape]
    leading = {axes[0] for axes in shaped if axes}
    if len(leading) != 1 or (name := str(leading.pop())) not in profile.dims:
        return None
    # With fewer axes than an image, the first may as well count tokens, frames or points.
    rank = max(map(len, shaped))
    unnamed = ":" in name or name.removeprefix("unk__").removeprefix("s").isdigit()
    is_first = rank > 1 and (name.lower() == "n" or (unnamed and likely))
    return name if is_first or (unnamed and rank >= 4) else None


def shared_sizes(head: ShapeProfile, base: ShapeProfile, inputs: Names, which: str) -> Sizes:
    """Returns head's ``min``, ``opt`` or ``max``, moved into base's ranges where they overlap."""
    sizes, settled = head.corner(which), dict[str, int]()
    for ours, theirs in _axes(head, base, inputs):
        if not (isinstance(ours, str) and (dim := head.dims.get(ours))):
            continue
        if isinstance(theirs, int):
            sizes[ours] = theirs
        elif theirs in settled:
            sizes[ours] = settled[theirs]
        elif theirs in base.sources and ours not in head.sources:
            sizes[ours] = settled[theirs] = getattr(base.dims[theirs], which)
        elif theirs in base.sources:
            sizes[ours] = settled[theirs] = _nearest(sizes[ours], dim, base.dims[theirs])
        else:
            settled[theirs] = sizes[ours]
    return sizes


def sizes_on_base(head: ShapeProfile, base: ShapeProfile, inputs: Names, sizes: Sizes) -> Sizes:
    """Returns the same shapes, by the names of base's dimensions."""
    return base.corner("opt") | {
        str(theirs): size
        for ours, theirs in _axes(head, base, inputs)
        if theirs in base.dims and (size := head.size_of(ours, sizes)) is not None
    }


def _axes(
    head: ShapeProfile, base: ShapeProfile, inputs: Mapping[str, str]
) -> list[tuple[int | str, int | str]]:
    def of(profile: ShapeProfile, name: str) -> list[int | str]:
        spec = next(spec for spec in profile.inputs if spec.name == name)
        return [*profile.axes[name], *(elements(spec) if spec.is_shape else [])]

    both = ((of(head, ours), of(base, theirs)) for ours, theirs in inputs.items())
    return [pair for a, b in both if len(a) == len(b) for pair in zip(a, b, strict=True)]


def _nearest(size: int, ours: Dim, theirs: Dim) -> int:
    """Returns the closest size that both allow, or ``size`` if there is none."""
    step = math.lcm(ours.multiple_of, theirs.multiple_of)
    low = -(-max(ours.min, theirs.min) // step) * step
    high = min(ours.max, theirs.max) // step * step
    return min(max(size // step * step, low), high) if low <= high else size
