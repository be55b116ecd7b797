"""Makes one break of the inputs and outputs that come, go or change together."""

import re
from collections.abc import Iterable, Iterator, Sequence

from trt_ci.summary import selection
from trt_ci.wording import listing
from trt_runner.models.facts import ModelFacts
from trt_runner.suites.contract.interface import Break

_KINDS = ("input", "output")
_SMALLEST_SERIES = 3
_MOST_NAMES = 4


def grouped(found: Iterable[Break], base: ModelFacts, head: ModelFacts) -> Iterator[Break]:
    """Joins the breaks of the KV cache, and of each series like ``hidden.0`` to ``hidden.12``."""
    specs = [spec for side in (base, head) for spec in (*side.inputs, *side.outputs)]
    stems = {_stem(spec.name) for spec in specs if spec.cache}
    # A decoder may take the cache of its cross-attention, and not return it.
    cache = {s.name for s in specs if s.cache or (_stem(s.name) in stems and _is_past(s.name))}
    comes_or_goes = {(False, True): "added", (True, False): "removed"}.get(
        (base.has_cache, head.has_cache)
    )
    # Positions, a mask or a flag tell the model how much of its cache is filled.
    steering = {s.name for s in specs if "float" not in s.dtype or "mask" in s.name.lower()}

    def key(change: Break) -> tuple[str, ...]:
        if change.detail[0] not in _KINDS:
            return change.detail
        kind, name, how = change.detail
        if name in cache or (kind == "input" and name in steering and how == comes_or_goes):
            return "cache", how
        return kind, _stem(name), how

    for detail, members in selection.grouped(found, key).items():
        if detail == ("cache", comes_or_goes):
            yield _whole_cache(detail, members, cache)
        elif detail[0] == "cache" and len(members) > 1:
            yield _together(detail, members, "KV cache")
        elif len(members) >= _SMALLEST_SERIES:
            yield _together(detail, members, f"{detail[0]}s {detail[1]}")
        else:
            yield from members


def _stem(name: str) -> str:
    return re.sub(r"(?s)\d.*", "*", name)


def _is_past(name: str) -> bool:
    """Whether it is named like a cache. A stem is not enough: a program numbers all outputs."""
    return bool(re.search("past|present|cache", name, re.I))


def _whole_cache(detail: tuple[str, ...], members: Sequence[Break], cache: set[str]) -> Break:
    how, tensors = detail[-1], [change.detail[:2] for change in members]
    parts = [
        f"the {kind}{'s' * (len(names) > 1)} {listing(names, _MOST_NAMES)}"
        for kind in _KINDS
        if (names := [name for own, name in tensors if own == kind and name in cache])
    ]
    others = [name for _, name in tensors if name not in cache]
    also = f", together with {listing(others, len(others))}" if others else ""
    has = "has" if how == "added" else "had"
    message = f"A KV cache was {how}{also}. It {has} {', and '.join(parts)}."
    return Break(detail, f"KV cache {how}", message)


def _together(detail: tuple[str, ...], members: Sequence[Break], subject: str) -> Break:
    first, *rest = members
    how, names = detail[-1], listing([change.detail[1] for change in rest], _MOST_NAMES)
    message = f"{first.message} With it, {names} {'were' if rest[1:] else 'was'} {how}."
    return Break(detail, f"{subject}: {len(members)} {how}", message)
