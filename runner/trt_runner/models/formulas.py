"""Dimensions that follow from others, as a decoder's mask does from its past and new tokens."""

import ast
import itertools
import operator
import re
from collections.abc import Callable, Mapping

from trt_ci.config.schema import Dim
from trt_runner.models.facts import ModelFacts

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


_AXIS = re.compile(r"(\w+):(\d+)")
"""A program's dimensions go by an input and an axis, as in ``2 * x:0``."""


def evaluate(expression: str, sizes: Mapping[str, int]) -> int | None:
    """Returns the size of a dimension like ``seq`` or ``past + seq``, if ``sizes`` settle it."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Constant):
            return sizes[str(node.value)]
        return sizes[node.id if isinstance(node, ast.Name) else ""]

    if expression in sizes:
        return sizes[expression]
    try:
        return value(ast.parse(_AXIS.sub(r"'\g<0>'", expression[:200].strip()), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def formulas(
    facts: ModelFacts, ranges: Mapping[str, Dim], given: Mapping[str, str]
) -> dict[str, str]:
    """Returns each dimension's formula, if it has one: the config's, its name, or a plain sum."""
    named = {
        dim: spec.name for spec in facts.inputs for dim in spec.dims or [] if isinstance(dim, str)
    }
    plain = [name for name in named if _is_plain(name, facts) and name not in given]
    found = {name: name for name in named if name not in plain and name not in ranges}
    # Hugging Face's exporters name the mask's axis for one new token, however many there are.
    new = [name for name in plain if "seq" in name and "past" not in name]
    if "past_sequence_length + 1" in found and len(new) == 1:
        found["past_sequence_length + 1"] = f"past_sequence_length + {new[0]}"
    for name in (name for name in named if name in ranges and name not in facts.ranges):
        if re.search(r"total|\+|mask", f"{name} {named[name]}", re.I):
            terms = [
                other for other in plain if other != name and other in ranges and ranges[other].max
            ]
            for first, second in itertools.combinations(terms, 2):
                if _is_sum(ranges[name], ranges[first], ranges[second]):
                    found[name] = f"{first} + {second}"
    found |= _masks_of_cache(facts, set(plain).difference(ranges, found)) | dict(given)
    free = {name: 1 for name in plain if name not in found}
    return {name: formula for name, formula in found.items() if evaluate(formula, free) is not None}


def _masks_of_cache(facts: ModelFacts, unset: set[str]) -> dict[str, str]:
    """Returns, for an ``unset`` axis that only a decoder's masks have, the past and new tokens."""
    cached, masked, fresh = set[str](), set[str](), set[str]()
    for spec in facts.inputs:
        names = cached if spec.cache else masked if "mask" in spec.name.lower() else fresh
        names.update(dim for dim in spec.dims or [] if isinstance(dim, str))
    past, new, total = cached - fresh, fresh - cached, masked - cached - fresh
    if facts.ranges or not len(past) == len(new) == len(total) == 1:
        return {}
    return dict.fromkeys(total & unset, f"{past.pop()} + {new.pop()}")


def _is_plain(name: str, facts: ModelFacts) -> bool:
    return name.isidentifier() or name in facts.ranges


def _is_sum(total: Dim, first: Dim, second: Dim) -> bool:
    ends = ("min", "opt", "max")
    return all(getattr(total, end) == getattr(first, end) + getattr(second, end) for end in ends)
