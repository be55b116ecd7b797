"""What a shape rule is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from trt_runner.models.onnx import walk
from trt_runner.models.sweep import Dims, Kind
from trt_runner.models.vectors import (
    UNKNOWN,
    Size,
    Vector,
    equal,
    maximum,
    minimum,
    negated,
    product,
    where,
)

SMALL = 64
"""The most values that are followed for one tensor."""


class UndecidedError(Exception):
    """A rule needs a rank or a value that only a run can tell."""


@dataclass(frozen=True)
class Tensor:
    shape: Dims
    values: Dims | None = None
    """Of a small tensor that follows from shapes and constants, flattened."""
    element_type: int = 0
    """Of ``values``."""
    bounds: tuple[Size, Size] | None = None
    """The least and the greatest value that it may reach, where its values are not followed."""

    @property
    def elements(self) -> NDArray[Any] | None:
        """Returns its values in its shape, as objects."""
        if self.values is None:
            return None
        return np.array(self.values, object).reshape(static(self.shape))

    @property
    def extremes(self) -> tuple[Size, Size] | None:
        return (minimum(*self.values), maximum(*self.values)) if self.values else self.bounds

    def moved(self, shape: Sequence[Size], move: Callable[[NDArray[Any]], Any] | None) -> "Tensor":
        """Returns a tensor of the same values in other places, to which ``move`` takes them."""
        elements = self.elements
        if elements is None or move is None or not is_small(shape):
            return Tensor(tuple(shape), bounds=self.extremes)
        try:
            return replace(self, shape=tuple(shape), values=tuple(np.ravel(move(elements))))
        except UndecidedError:
            return Tensor(tuple(shape), bounds=self.extremes)

    def reshaped(self, shape: Sequence[Size]) -> "Tensor":
        return self.moved(shape, np.ravel)


def static(sizes: Sequence[Size]) -> list[int]:
    """Returns numbers that are the same at every shape. Raises ``UndecidedError`` for others."""
    if len(numbers := [size for size in sizes if not isinstance(size, Vector)]) < len(sizes):
        raise UndecidedError
    return numbers


def is_small(shape: Sequence[Size]) -> bool:
    return (
        all(isinstance(size, int) for size in shape) and 0 <= static([product(shape)])[0] <= SMALL
    )


class FailsEverywhereError(Exception):
    """The node has no output at any shape."""


@dataclass
class Operation:
    """A node with its operands. One whose rank is unknown is None, and so is one left out."""

    node: NodeProto
    opset: int
    operands: Sequence[Tensor | None]
    suspects: list[tuple[Kind, Size]] = field(default_factory=list)
    decided: bool = True
    """Whether all that it requires could be checked."""

    def has(self, index: int) -> bool:
        return any(self.node.input[index : index + 1])

    def tensor(self, index: int = 0) -> Tensor:
        if (operand := self.operands[index]) is None:
            raise UndecidedError
        return operand

    def tensors(self) -> list[Tensor]:
        return [self.tensor(index) for index in range(len(self.operands)) if self.has(index)]

    def shape(self, index: int = 0) -> Dims:
        return self.tensor(index).shape

    def attribute(self, name: str, default: Any = None) -> Any:
        return walk.attribute(self.node, name, default)

    def numbers(self, index: int, attribute: str = "") -> list[Size]:
        """Returns an operand's values, or those of the attribute that older opsets have for it."""
        if not self.has(index):
            return list(np.ravel(self.attribute(attribute, [])).tolist())
        if (tensor := self.tensor(index)).values is not None:
            return list(tensor.values)
        if not is_small(tensor.shape):
            raise UndecidedError
        return [UNKNOWN] * static([product(tensor.shape)])[0]

    def axis(self, default: int = 0) -> int:
        """Returns the attribute ``axis``, counted from the front of the first operand."""
        return range(len(self.shape()))[int(self.attribute("axis", default))]

    def axes(self, index: int, rank: int) -> list[int]:
        return [range(rank)[axis] for axis in static(self.numbers(index, "axes"))]

    def suspect(self, kind: Kind, condition: Size) -> None:
        if condition is UNKNOWN:
            self.decided = False
        elif condition:
            self.suspects.append((kind, condition))

    def require(self, *conditions: Size) -> None:
        for condition in conditions:
            self.suspect("misfit", negated(condition))
            if not condition:
                raise FailsEverywhereError

    def require_equal(self, first: Sequence[Size], second: Sequence[Size]) -> None:
        self.require(len(first) == len(second))
        self.require(*(equal(a, b) for a, b in zip(first, second, strict=True)))

    def broadcast(self, *shapes: Sequence[Size]) -> Dims:
        rank = max(map(len, shapes))
        result: list[Size] = [1] * rank
        for shape in shapes:
            for axis, size in enumerate(shape, rank - len(shape)):
                result[axis] = self._broadcast(result[axis], size)
        return tuple(result)

    def _broadcast(self, a: Size, b: Size) -> Size:
        if a == 1 or b == 1 or (a == b and a is not UNKNOWN):
            return b if a == 1 else a
        self.require(equal(a, b) | equal(a, 1) | equal(b, 1))
        fixed = [size for size in (a, b) if isinstance(size, int)]
        return fixed[0] if fixed else where(equal(a, 1), b, a)


Rule = Callable[[Operation], Tensor | Sequence[Tensor]]
RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    """Registers the rule of these operators. Each argument may name several."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(" ".join(operators).split(), function))
        return function

    return register
