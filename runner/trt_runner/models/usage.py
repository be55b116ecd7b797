"""Works out an input's domain from what the graph does with it, whatever its file's format."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.models.dataflow import Dataflow, FlowNode
from trt_runner.models.domains import HIDING_SCORE, Domain, EmbeddingTable
from trt_runner.models.facts import TensorSpec

REARRANGES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Pad"}
REARRANGES |= {"Expand", "Tile", "Split", "Slice", "Gather", "GatherElements", "GatherND"}
"""They give the values of their first operand, in other places or in another type."""

_MASK = re.compile("[a-z]*masks?")
_LENGTH = re.compile("[a-z]*lengths?|(seq)?lens?")
_PIXEL_SCALES = (255, 127.5)
_ORDERS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_EQUALITIES = ("Equal", "NotEqual")
_Affine = tuple[int, int]
"""The scale and the offset with which a tensor holds the input's values."""


@dataclass(frozen=True)
class Usage(ABC):
    """What the graph does with one input."""

    spec: TensorSpec
    flow: Dataflow
    value: Callable[[str, float], NDArray[Any] | None]
    """Returns a constant operand's values, unless it has more than so many."""

    @abstractmethod
    def indexed(self, node: FlowNode, position: int) -> list[tuple[int | str, int]]:
        """Returns the sizes that an operand indexes, each with what is added to the index."""

    @abstractmethod
    def positions(self) -> int | str | None:
        """Returns the size or the dimension whose positions a length is compared with."""

    @abstractmethod
    def dims(self, tensor: str) -> Sequence[int | str | None]: ...

    def stays_finite(self) -> bool:
        """Returns whether it is known to reach no node that makes a NaN of small values."""
        return False

    def domain(self) -> Domain:
        tables = tuple(
            EmbeddingTable(size, scale, offset + shift)
            for node, position, (scale, offset) in self._uses
            for size, shift in self.indexed(node, position)
        )
        if tables:
            return Domain(self, tables)
        spec, is_integer = self.spec, "int" in self.spec.dtype
        # A length has at most one integer for each sample.
        if is_integer and all(dim == 1 for dim in (spec.dims or [])[1:]) and self.compared:
            return Domain(self, is_length=True, evidence="type and use")
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", spec.name).lower())
        named = [bool(_MASK.fullmatch(word)) for word in words]
        if evidence := self._mask_evidence(named):
            return Domain(self, is_mask=True, evidence=evidence)
        if "float" in spec.dtype and any(named) and self._is_added_to_scores():
            return Domain(self, is_mask=True, is_added=True, evidence="name and use")
        if is_integer and any(map(_LENGTH.fullmatch, words)):
            return Domain(self, is_length=True, evidence="name and type")
        return Domain(self)

    def padding_token(self) -> int | None:
        """Returns the index that the graph looks for in it, as models do to find their padding."""
        for node, position, affine in self._uses:
            if affine != (1, 0):
                continue
            if self._casts_to_bool(node):
                return 0
            compares = node.operator in _EQUALITIES or (node.operator, position) == ("Greater", 0)
            if compares and (token := self.scalar(node.operands[1 - position])) is not None:
                return int(token)
        return None

    def hiding_value(self) -> int | None:
        """Returns the value, 0 or 1, that the graph makes a large negative number of."""
        direct = self._onward([self.spec.name])
        inverted = self._onward(node.outputs[0] for node in direct if node.operator == "Sub")
        for value, readers in enumerate((inverted, direct)):
            factors = (name for node in readers if node.operator == "Mul" for name in node.operands)
            if any((self.scalar(name) or 0) <= HIDING_SCORE for name in factors):
                return value
        return None

    def scales_pixels(self) -> bool:
        """Returns whether the graph scales it as if it held values from 0 to 255."""
        for node, position in self.readers(alone=True):
            if node.operator not in ("Add", "Div", "Mul", "Sub"):
                continue
            constant = self.value(node.operands[1 - position], 4)
            if constant is None or not constant.size:
                continue
            values = np.abs(np.asarray(constant, float)).ravel()
            if node.operator in ("Add", "Sub"):
                # The mean color of photographs.
                if values.size == 3 and ((values > 100) & (values < 130)).all():
                    return True
            elif values.all():
                divisors = values if node.operator == "Div" else 1 / values
                if all(map(_is_pixel_scale, 1 / divisors)):
                    return False  # It is the graph that brings them up to 255.
                if all(map(_is_pixel_scale, divisors)):
                    return True
        return False

    @cached_property
    def compared(self) -> tuple[str, str] | None:
        """The positions 0, 1, 2, ... that it is compared with, and the tensor that counts them."""
        for node, position in self.readers(alone=True):
            if node.operator in _ORDERS:
                other = node.operands[1 - position]
                sources = self.flow.upstream([other], by_value=True)
                alone = sources.intersection(self.flow.inputs) <= {self.spec.name}
                if alone and (counter := next(filter(self._counts_up, sorted(sources)), None)):
                    return other, counter
        return None

    def readers(self, *, alone: bool) -> list[tuple[FlowNode, int]]:
        """Returns each node that its values reach, with the operand, in the order of running.

        ``alone`` stops where the values of another input join them.
        """
        flow = self.flow
        own = flow.carrying([self.spec.name])
        if alone:
            own -= flow.carrying(name for name in flow.inputs if name != self.spec.name)
        return [
            (node, position)
            for node in flow.nodes.values()
            if not node.reads_only_shape
            for position, name in enumerate(node.operands)
            if name in own
        ]

    def scalar(self, name: str) -> float | None:
        values = self.value(name, 1)
        return float(values.item()) if values is not None and values.size else None

    def _mask_evidence(self, named: list[bool]) -> str:
        """Returns what makes it a mask. A name is not enough, since ``masked_image`` is data."""
        dtype = self.spec.dtype
        if dtype == "bool":
            return "type"
        is_integer = "int" in dtype and dtype != "uint8"
        switches = any(self._switches(node, position) for node, position, _ in self._uses)
        if switches and (is_integer or any(named)):
            return "type and use" if is_integer else "name and use"
        if any(named[-1:]):
            if any(self._gates(node, position) for node, position, _ in self._uses):
                return "name and use"
            if is_integer:
                return "name and type"
        return "" if self.hiding_value() is None else "use"

    def _switches(self, node: FlowNode, position: int) -> bool:
        """Whether the operand is cast to a boolean, or taken from 1."""
        inverts = (node.operator, position) == ("Sub", 1) and self.scalar(node.operands[0]) == 1
        return inverts or self._casts_to_bool(node)

    def _gates(self, node: FlowNode, position: int) -> bool:
        """Whether the operand is compared, or multiplied with other data."""
        if node.operator != "Mul":
            return node.operator in (*_EQUALITIES, *_ORDERS)
        other = node.operands[1 - position]
        return other in node.reads and other not in self.flow.constants

    def _casts_to_bool(self, node: FlowNode) -> bool:
        return node.operator == "Cast" and self.flow.kind(node.outputs[0]) == "bool"

    def _is_added_to_scores(self) -> bool:
        """Whether it is added, as it is, to what a Softmax reads."""
        readers = self._onward([self.spec.name], ("Where",))
        sums = (node.outputs[0] for node in readers if node.operator in ("Add", "Sum"))
        # Exporters join it with a causal mask or a bias, and scale or guard the sum.
        later = self._onward(sums, ("Add", "Clip", "Div", "Max", "Min", "Mul", "Sum", "Where"))
        fused = any(node.operator == "Attention" for node in (*readers, *later))
        return fused or any(node.operator == "Softmax" for node in later)

    def _counts_up(self, name: str) -> bool:
        if name not in self.flow.constants:
            node = self.flow.nodes.get(self.flow.producer(name) or "")
            return node is not None and node.operator in ("CumSum", "Range")
        is_row = sum(size != 1 for size in self.dims(name)) == 1
        if not is_row or (values := self.value(name, math.inf)) is None or not values.size:
            return False
        row = values.ravel()
        return bool(row.dtype.kind in "iuf" and row[0] in (0, 1) and (np.diff(row) == 1).all())

    def _onward(self, names: Iterable[str], operators: Collection[str] = ()) -> list[FlowNode]:
        """Returns the nodes that read these tensors, also through rearranging and ``operators``."""

        def step(node: FlowNode, position: int, _: bool) -> bool | None:
            moves = node.operator != "Concat" and _moves(node, position)
            return moves or node.operator in operators or None

        return [node for node, _, _ in self.flow.onward(names, True, step)]

    @cached_property
    def _uses(self) -> list[tuple[FlowNode, int, _Affine]]:
        """Each node that reads its values, with the operand and what was done to them so far."""
        return list(self.flow.onward([self.spec.name], (1, 0), self._through))

    def _through(self, node: FlowNode, position: int, affine: _Affine) -> _Affine | None:
        kind, (scale, offset) = node.operator, affine
        if _moves(node, position) or (kind == "Where" and position):
            return affine
        other = self.scalar(node.operands[1 - position]) if kind in ("Add", "Sub", "Mul") else None
        if other is None or not other.is_integer():
            return None
        if kind == "Mul":
            return (scale * int(other), offset * int(other)) if other > 0 else None
        if kind == "Add":
            return scale, offset + int(other)
        return (scale, offset - int(other)) if position == 0 else None


def _moves(node: FlowNode, position: int) -> bool:
    """Whether a node gives that operand's values, only in other places or in another type."""
    is_first = position == 0 and node.operator in REARRANGES
    return is_first or node.operands[position] in (node.moved or ())


def _is_pixel_scale(divisor: float) -> bool:
    """Returns whether dividing by this brings values up to 255 into the range of 1 or 2."""
    return any(math.isclose(divisor, scale, rel_tol=1e-3) for scale in _PIXEL_SCALES)
