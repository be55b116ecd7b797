"""What counting FLOPs needs in any format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Flops:
    """The work of a model's convolutions and matrix products, as far as its graph tells."""

    by_node: dict[str, int]
    """By tag, counting two for a multiply-add."""
    uncounted: set[str]
    """The operators that may do much work, and that the total lacks."""
    needs_run: bool = False
    """A run would tell more."""

    @property
    def total(self) -> int:
        return sum(self.by_node.values())


def einsum_multiply_adds(equation: str, shapes: Sequence[Sequence[int]]) -> int:
    """Counts an Einsum's multiply-adds, contracted from left to right.

    Each index is summed over as soon as nothing else needs it.
    """
    left, arrow, result = equation.partition("->")
    terms, sizes = list[set[str]](), dict[str, int]()
    for term, shape in zip(left.replace(" ", "").split(","), shapes, strict=True):
        before, _, after = term.partition("...")
        broadcast = [f".{n}" for n in range(len(shape) - len(before + after), 0, -1)]
        indices = [*before, *broadcast, *after]
        terms.append(set(indices))
        for index, size in zip(indices, shape, strict=True):
            sizes[index] = max(size, sizes.get(index, 0))
    kept = {i for i in sizes if i[0] == "." or (i in result if arrow else left.count(i) == 1)}
    total, held = 0, terms[0]
    for place, indexed in enumerate(terms[1:], 2):
        total += math.prod(sizes[index] for index in held | indexed)
        held = (held | indexed) & kept.union(*terms[place:])
    return total
