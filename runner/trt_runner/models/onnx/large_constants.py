"""Finds the constants that a cast makes infinite, and tells if they only hide scores as before."""

import numpy as np
from onnx import TensorProto

from trt_ci.vocabulary import Precision
from trt_runner.models.dataflow import FlowNode
from trt_runner.models.graph import FP16_MAX
from trt_runner.models.onnx import flow
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.models.usage import REARRANGES

LARGEST: dict[Precision, float] = {"fp16": FP16_MAX, "bf16": 3.3895313892515355e38}
_KEEPS_INFINITY = {"Add", "Concat", "Max", "Min", "Sum", "Trilu", "Where", "CastLike", "Clip"}
_IGNORES_SIZE = {
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Shape", "Sigmoid", "Sign", "Size", "Tanh"),
}
_DROPS_THE_LOWEST = {"Attention", "Exp", "Max", "MaxPool", "ReduceMax", "Relu", "Softmax", "TopK"}
_DROPS_THE_HIGHEST = {"Min", "ReduceMin"}


def exceeds(working: WorkingGraph, name: str, precision: Precision) -> bool:
    """Whether a constant has a finite value beyond the precision's range."""
    largest = LARGEST[precision]
    value = working.value(name) if working.element_type(name) == TensorProto.FLOAT else None
    # Two passes that allocate nothing clear nearly all weights.
    if value is None or -largest <= value.min(initial=0) <= value.max(initial=0) <= largest:
        return False
    return bool(np.abs(value).max(initial=0, where=np.isfinite(value)) > largest)


def is_harmless(working: WorkingGraph, constant: str) -> bool:
    """Whether it may be infinite, as in ``Where(mask, scores, -1e9)`` before a Softmax."""
    values = working.value(constant)
    assert values is not None
    signs = set(np.sign(values[np.abs(values) > FP16_MAX]).tolist())
    return all(_is_absorbed(working, constant, sign > 0) for sign in signs)


def _is_absorbed(working: WorkingGraph, constant: str, positive: bool) -> bool:
    """Whether it ends in nodes that an infinity does not harm. Times zero, it would give NaN."""
    deciding, data, reached = flow.shape_deciding(working), working.flow.data, {constant}

    def goes_on(node: FlowNode, position: int, _: bool) -> bool | None:
        on_shapes = deciding.intersection(node.outputs) and data.isdisjoint(node.outputs)
        return None if on_shapes or _absorbs(node, position, positive) else True

    for node, position, _ in working.flow.onward([constant], True, goes_on):
        if goes_on(node, position, True):
            if not _passes_on(node, position):
                return False
            reached.update(node.outputs)
    # In an output, minus infinity is a masked score as well.
    return not (positive and reached.intersection(working.outputs))


def _absorbs(node: FlowNode, position: int, positive: bool) -> bool:
    if node.operator == "Clip":
        bound = node.operands[2:3] if positive else node.operands[1:2]
        return any(bound) and node.operands[position] in (node.operands[0], *bound)
    dropping = _DROPS_THE_HIGHEST if positive else _DROPS_THE_LOWEST
    return node.operator in _IGNORES_SIZE or node.operator in dropping


def _passes_on(node: FlowNode, position: int) -> bool:
    if node.operator == "Sub":
        return node.operands[position] != node.operands[1]
    return node.operator in REARRANGES or node.operator in _KEEPS_INFINITY
