"""Bounds the integers in a graph, and the floats computed from them, without running it.

The bounds are those of exact arithmetic, whatever a tensor's type can hold. They are estimates
that say where a run should look.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.walk import FLOAT_TYPES
from trt_runner.models.onnx.working_graph import WorkingGraph

FP32_INTEGERS = 2**24
"""FP32 has every integer up to this."""
_LARGEST_VOLUME = 2**31 - 1
_LARGEST_FLOAT_CONSTANT = 256
"""In values. A larger one holds weights."""
_BINARY: dict[str, Callable[[float, float], float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": lambda base, exponent: float(np.float64(base) ** exponent),
    "Min": min,
    "Max": max,
}
_SUMS = ("CumSum", "ReduceSum")
_ROUNDS = ("Floor", "Ceil", "Round")
_INDICES = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size", "TopK")
_FIRST_OPERAND = ("Expand", "GatherElements", "GatherND", "Pad", "ReduceMax", "ReduceMin", "Tile")


class Bounds(NamedTuple):
    low: float
    high: float
    whole: bool = True
    """Every value is a whole number."""


def value_ranges(
    working: WorkingGraph, inputs: Mapping[str, tuple[float, float]], longest: int
) -> dict[str, Bounds]:
    """Returns the bounds that follow from these inputs', and from axes of at most ``longest``."""
    walker = _Walker(working, longest)
    for name, (low, high) in inputs.items():
        walker.known[name] = Bounds(low, high, working.element_type(name) not in FLOAT_TYPES)
    with np.errstate(all="ignore"):
        walker.walk(working.model.graph.node)
    return {name: bounds for name, bounds in walker.known.items() if bounds}


def _hull(parts: Iterable[Bounds | None]) -> Bounds | None:
    if not (known := list(filter(None, parts))):
        return None
    lows, highs, wholes = zip(*known, strict=True)
    return Bounds(min(lows), max(highs), all(wholes))


class _Walker:
    def __init__(self, working: WorkingGraph, longest: int) -> None:
        self._working, self._longest = working, longest
        self.known: dict[str, Bounds | None] = {}

    def walk(self, nodes: Iterable[NodeProto]) -> None:
        working = self._working
        for node in nodes:
            if graphs := list(walk.subgraphs(node)):
                self._control_flow(node, graphs)
                continue
            for name in node.output:
                if name not in working.constants and (kind := working.element_type(name)):
                    self.known[name] = self._output(node, kind)

    def _control_flow(self, node: NodeProto, graphs: list[GraphProto]) -> None:
        """Bounds an If's results, or one turn of a Loop with any number below its trip count."""
        for graph in graphs:
            for value, given in zip(graph.input, node.input, strict=False):
                self.known[value.name] = self._of(given)
            self.walk(graph.node)
        for back, name in enumerate(reversed(node.output), 1):
            self.known[name] = _hull(self._of(graph.output[-back].name) for graph in graphs)

    def _of(self, name: str) -> Bounds | None:
        if name not in self.known and (tensor := self._working.constants.get(name)):
            is_float = tensor.data_type in FLOAT_TYPES
            if not is_float or math.prod(tensor.dims) <= _LARGEST_FLOAT_CONSTANT:
                self.known[name] = _of_constant(np.asarray(self._working.value(name)), is_float)
        return self.known.get(name)

    def _output(self, node: NodeProto, kind: int) -> Bounds | None:
        if kind == TensorProto.BOOL:
            return Bounds(0, 1)
        if kind in FLOAT_TYPES:
            return self._computed(node)
        if node.op_type in _INDICES:
            return Bounds(0, self._length(node.input[0]))
        if not (found := self._computed(node)):
            casts = node.op_type in ("Cast", "CastLike") or "Quantize" in node.op_type
            return None if casts else _hull(b for n in node.input if (b := self._of(n)) and b.whole)
        if node.op_type == "Mul" and all(map(self._is_size, node.input)):
            # The bound on an axis is loose, and no tensor has more values than this.
            return Bounds(max(found.low, -_LARGEST_VOLUME), min(found.high, _LARGEST_VOLUME))
        return Bounds(float(np.trunc(found.low)), float(np.trunc(found.high)))

    def _computed(self, node: NodeProto) -> Bounds | None:
        """Returns None for an operator without a rule, or for an operand without bounds."""
        kind = node.op_type
        if kind == "ConstantOfShape":
            fill = walk.attribute(node, "value")
            is_float = fill is not None and fill.data_type in FLOAT_TYPES
            return _of_constant(numpy_helper.to_array(fill), is_float) if fill else Bounds(0, 0)
        if kind == "Mod" and (divisor := self._of(node.input[1])):
            largest = max(-divisor.low, divisor.high) - divisor.whole
            signed = divisor.low < 0 or walk.attribute(node, "fmod", 0)
            return Bounds(-largest if signed else 0, largest, divisor.whole)
        names = self._operands(node)
        operands = list(filter(None, map(self._of, names)))
        if len(operands) < len(names) or not (hull := _hull(operands)):
            return None
        if kind in _BINARY and len(operands) == 2:
            return _combined(kind, *operands)
        if kind in _SUMS:
            terms = self._length(node.input[0])
            return Bounds(min(hull.low * terms, 0), max(hull.high * terms, 0), hull.whole)
        if kind == "Clip" and len(operands) == 3:
            return _hull(operands[1:])
        if kind in _ROUNDS:
            return Bounds(float(np.floor(hull.low)), float(np.ceil(hull.high)))
        if kind == "Neg":
            return Bounds(-hull.high, -hull.low, hull.whole)
        return Bounds(0, max(-hull.low, hull.high), hull.whole) if kind == "Abs" else hull

    def _operands(self, node: NodeProto) -> list[str]:
        """Returns those whose values reach the result, if the operator has a rule."""
        kind, names = node.op_type, list(filter(None, node.input))
        if kind in _BINARY or kind in ("Clip", "Range"):
            return names
        if kind in (*_SUMS, *_ROUNDS, *_FIRST_OPERAND, "Abs", "CastLike", "Neg"):
            return names[:1]
        return (
            names[1:] if kind == "Where" else list(self._working.flow.nodes[node.name].moved or ())
        )

    def _dims(self, name: str) -> list[int]:
        """Returns a tensor's shape, with zero for a dynamic axis."""
        return [dim if isinstance(dim, int) else 0 for dim in self._working.dims(name) or []]

    def _length(self, name: str) -> int:
        """Returns a bound on the longest axis of a tensor."""
        return max((size or self._longest for size in self._dims(name)), default=self._longest)

    def _is_size(self, name: str) -> bool:
        working = self._working
        is_computed = name not in working.flow.data and name not in working.constants
        return is_computed and all(self._dims(name))


def _of_constant(values: np.ndarray, is_float: bool) -> Bounds | None:
    if not values.size or values.dtype.kind in "OSUc":
        return None
    low, high = float(values.min()), float(values.max())
    # A huge float marks what a mask hides, and counts nothing.
    if is_float and not max(-low, high) <= FP32_INTEGERS:
        return None
    return Bounds(low, high, not is_float or bool((values == np.floor(values)).all()))


def _combined(kind: str, first: Bounds, second: Bounds) -> Bounds | None:
    if kind == "Div" and second.low <= 0 <= second.high:
        return first._replace(whole=False) if second.whole else None
    ends = [_BINARY[kind](one, other) for one in first[:2] for other in second[:2]]
    if any(map(math.isnan, ends)):
        return None
    return Bounds(min(ends), max(ends), first.whole and second.whole and kind != "Div")
