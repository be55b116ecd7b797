"""The orders in which the values of a config's keys ask more or less."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from trt_ci.config.model import Dim
from trt_ci.results import Key


@dataclass(frozen=True)
class Lowered:
    """One key for which head's config asks less than base's, with both values as text."""

    keys: tuple[Key, ...]
    base: str
    head: str
    model: str = ""
    """Empty for a key that is about the whole repository."""
    place: tuple[Key, ...] = ()
    """Its entry in head's config, where ``keys`` does not lead there."""


Order = Callable[[Any, Any], bool]
"""Whether the second value, head's, asks all that the first one does."""
Direction = Callable[[str, Any, Any], Iterable[Lowered]]
"""Takes a key and base's and head's sections that hold it. Returns what head lowers there."""


def free(key: str, base: object, head: object) -> Iterable[Lowered]:
    """Allows any value, for a key that describes the code under test and asks nothing."""
    return ()


def by(order: Order, attribute: str = "") -> Direction:
    """Returns the direction of a key whose own value, or else this attribute, has an order."""

    def direction(key: str, base: object, head: object) -> Iterator[Lowered]:
        if not order(getattr(base, attribute or key), getattr(head, attribute or key)):
            yield lowered([key], getattr(base, key), getattr(head, key))

    return direction


def lowered(keys: Iterable[Key], base: object, head: object) -> Lowered:
    return Lowered(tuple(keys), as_written(base), as_written(head))


def below(keys: Iterable[Key], found: Iterable[Lowered]) -> list[Lowered]:
    """Returns the findings of a section with the keys that lead to that section."""
    return [replace(each, keys=(*keys, *each.keys)) for each in found]


def same(base: object, head: object) -> bool:
    return base == head


def same_if_set(base: object, head: object) -> bool:
    return base is None or base == head


def kept(base: object, head: object) -> bool:
    return bool(head or not base)


def at_least(base: float | None, head: float | None) -> bool:
    return base is None or (head is not None and head >= base)


def at_most(base: float, head: float) -> bool:
    return head <= base


def superset(base: Collection[object], head: Collection[object]) -> bool:
    return set(head) >= set(base)


def subset(base: Collection[object], head: Collection[object]) -> bool:
    return set(head) <= set(base)


def as_written(value: object) -> str:
    """Returns a value in YAML's flow style, less its defaults."""
    match value:
        case None:
            return "not set"
        case Dim(multiple_of=1):
            return as_written([value.min, value.opt, value.max])
        case BaseModel():
            return as_written(value.model_dump(mode="json", exclude_defaults=True))
        case dict():
            return "{" + ", ".join(f"{k}: {as_written(v)}" for k, v in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(as_written, value)) + "]"
        case bool() | float():
            return json.dumps(value).removesuffix(".0")
    return str(value)
