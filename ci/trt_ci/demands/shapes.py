"""Whether head's ``dims``, ``profiles`` and ``inputs`` allow all that base's do."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from trt_ci.config.model import Dim, Input, Model
from trt_ci.demands.orders import Lowered, as_written, lowered

Profile = Mapping[str, Dim | str]


def profiles_of(model: Model) -> dict[str, Profile]:
    """Returns each profile with the model's ``dims`` beneath it. A lone one has no name."""
    return {name: model.dims | own for name, own in (model.profiles or {"": {}}).items()}


def narrowed_dims(key: str, base: Model, head: Model) -> Iterator[Lowered]:
    """Flags the shapes of base's that lie in no profile of head's, of whatever name."""
    rivals = list(profiles_of(head).values())
    for name, profile in profiles_of(base).items():
        narrowed = [dim for dim in profile if not _is_covered({dim: profile[dim]}, rivals)]
        for dim in narrowed:
            keys = ["profiles", name, dim] if dim in base.profiles.get(name, {}) else ["dims", dim]
            now = dict.fromkeys(as_written(rival.get(dim)) for rival in rivals)
            yield lowered(keys, profile[dim], " and ".join(now))
        if not (narrowed or _is_covered(profile, rivals)):
            yield lowered(["profiles", name] if name else ["dims"], profile, profiles_of(head))


def narrowed_inputs(key: str, base: Model, head: Model) -> Iterator[Lowered]:
    for name, given in base.inputs.items():
        before, after = _ends(given), _ends(now := head.inputs.get(name))
        before *= len(after) if len(before) == 1 and after else 1
        after *= len(before) if len(after) == 1 else 1
        pairs = zip(before, after, strict=False)
        if len(after) < len(before) or any(a[0] > b[0] or a[1] < b[1] for b, a in pairs):
            yield lowered([key, name], given, now)


def _ends(given: Input | None) -> list[tuple[float, float]]:
    """Returns the lowest and highest value of each element, or one pair for all."""
    if given and given.values:
        return list(zip(given.values[0], given.values[2], strict=True))
    return [given.range] if given and given.range else []


def _is_covered(profile: Profile, rivals: Sequence[Profile]) -> bool:
    """Whether the rivals together allow each shape of the profile."""
    names = list(profile)

    @functools.cache
    def covered(axis: int, left: tuple[int, ...]) -> bool:
        if not left or axis == len(names):
            return bool(left)
        name = names[axis]
        return all(
            covered(axis + 1, tuple(n for n in left if _holds(rivals[n].get(name), part)))
            for part in _parts(profile[name], [rivals[n].get(name) for n in left])
        )

    return covered(0, tuple(range(len(rivals))))


def _parts(dim: Dim | str, rivals: Sequence[Dim | str | None]) -> list[range | str]:
    """Returns the dimension's sizes, cut wherever a rival's range starts or ends."""
    if isinstance(dim, str):
        return [dim]
    ends = {end for rival in rivals if isinstance(rival, Dim) for end in (rival.min, rival.max + 1)}
    step = dim.multiple_of
    starts = sorted({dim.min, *(end + -end % step for end in ends if dim.min < end <= dim.max)})
    return [range(a, b, step) for a, b in zip(starts, [*starts[1:], dim.max + 1], strict=True)]


def _holds(rival: Dim | str | None, part: range | str) -> bool:
    if isinstance(part, str):
        return isinstance(rival, str) and rival.replace(" ", "") == part.replace(" ", "")
    return isinstance(rival, Dim) and all(
        rival.min <= size <= rival.max and size % rival.multiple_of == 0
        for size in (*part[:2], part[-1])
    )
