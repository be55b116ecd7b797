"""Which of head's rules excuse more than base's do."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from trt_ci.config.schema import Rule
from trt_ci.demands.orders import Order
from trt_ci.rules import glob_matches

Renames = Mapping[str, str]
"""Head's start of an id for each of base's that has changed: a model's name, or ``tests/NAME``."""


def new_rules(base: Sequence[Rule], head: Sequence[Rule], renames: Renames) -> list[Rule]:
    """Returns head's rules that can excuse a result which none of base's would."""
    on_base = {new: old for old, new in renames.items()}
    return [
        rule
        for rule in head
        if not all(
            any(_covers(old, case) for old in base)
            for renamed in with_renames([rule], on_base)
            for case in _cases(renamed)
        )
    ]


def rules_in_force(base: Sequence[Rule], head: Sequence[Rule], renames: Renames) -> list[Rule]:
    """Returns head's rules less the new ones, and those of base's that a new one widens."""
    new = new_rules(base, head, renames)
    widened = [old for old in with_renames(base, renames) if any(_covers(n, old) for n in new)]
    return [rule for rule in head if rule not in new] + widened


def with_renames(rules: Sequence[Rule], renames: Renames) -> list[Rule]:
    """Returns rules that match under the new names what these match under the old ones."""
    found = []
    for rule in rules:
        parts, by_name = rule.match.split("/"), False
        for old, new in renames.items():
            depth = old.count("/") + 1
            if glob_matches(start := "/".join(parts[:depth]), old):
                found.append(rule.model_copy(update={"match": "/".join([new, *parts[depth:]])}))
                by_name |= start == old
        found += [] if by_name else [rule]
    return found


def _cases(rule: Rule) -> Iterator[Rule]:
    """Yields the rule for one backend and one precision at a time."""
    backends = [[backend] for backend in rule.when.backend] or [[]]
    precisions = [[precision] for precision in rule.when.precision] or [[]]
    for backend, precision in product(backends, precisions):
        when = rule.when.model_copy(update={"backend": backend, "precision": precision})
        yield rule.model_copy(update={"when": when})


def _covers(wide: Rule, narrow: Rule) -> bool:
    return all(order(getattr(wide, k), getattr(narrow, k)) for k, order in RULE_ORDERS.items())


def _no_wider_match(base: str, head: str) -> bool:
    # Only a * of base's can match one of head's, and so it matches all that head's stands for.
    return glob_matches(base, head) or glob_matches(f"{base}/*", head)


def _no_wider_choice(base: Sequence[str], head: Sequence[str]) -> bool:
    return not base or (bool(head) and set(head) <= set(base))


def _no_wider_gpu(base: bool | str | None, head: bool | str | None) -> bool:
    return base in (None, head) or (base is True and isinstance(head, str))


def _no_wider_versions(base: str | None, head: str | None) -> bool:
    """Tries each version that either range names, and those just above it."""
    if base is None or head is None:
        return base is None
    from packaging.specifiers import SpecifierSet

    tried = {"0"}
    for named in re.findall(r"\d+(?:\.\d+)*", f"{base} {head}"):
        parts = named.split(".")
        tried |= {named, f"{named}.0.0.0.1"}
        tried |= {".".join([*parts[:n], str(int(part) + 1)]) for n, part in enumerate(parts)}
    return set(SpecifierSet(head).filter(tried)) <= set(SpecifierSet(base).filter(tried))


CONDITION_ORDERS: dict[str, Order] = {
    "tensorrt": _no_wider_versions,
    "backend": _no_wider_choice,
    "precision": _no_wider_choice,
    "gpu": _no_wider_gpu,
}
RULE_ORDERS: dict[str, Order] = {
    "match": _no_wider_match,
    "when": lambda base, head: all(
        order(getattr(base, key), getattr(head, key)) for key, order in CONDITION_ORDERS.items()
    ),
    "action": lambda base, head: base in ("skip", head),
    "reason": lambda base, head: True,
    "link": lambda base, head: True,
}
