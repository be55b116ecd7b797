"""Whether a constant that a cast makes infinite can do harm, or only hides scores as before."""

import numpy as np
from onnx import NodeProto

from trt_runner.models.graph import FP16_MAX
from trt_runner.models.onnx import flow
from trt_runner.models.onnx.domains import REARRANGES
from trt_runner.models.onnx.working_graph import WorkingGraph

_KEEPS_INFINITY = {"Add", "Concat", "Max", "Min", "Sum", "Trilu", "Where", "CastLike", "Clip"}
_IGNORES_SIZE = {
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Shape", "Sigmoid", "Sign", "Size", "Tanh"),
}
_DROPS_THE_LOWEST = {"Attention", "Exp", "Max", "MaxPool", "ReduceMax", "Relu", "Softmax", "TopK"}
_DROPS_THE_HIGHEST = {"Min", "ReduceMin"}


def is_harmless(working: WorkingGraph, constant: str) -> bool:
    """As in ``Where(mask, scores, -1e9)`` before a Softmax. Times zero, it would give NaN."""
    values = working.value(constant)
    assert values is not None
    signs = set(np.sign(values[np.abs(values) > FP16_MAX]).tolist())
    return all(_is_absorbed(working, constant, sign > 0) for sign in signs)


def _is_absorbed(working: WorkingGraph, constant: str, positive: bool) -> bool:
    outputs = {value.name for value in working.model.graph.output}
    deciding, carrying = flow.shape_deciding(working), working.flow.data
    pending, seen = [constant], {constant}
    while pending:
        tensor = pending.pop()
        # In an output, minus infinity is a masked score as well.
        if tensor in outputs and positive:
            return False
        for node in working.consumers.get(tensor, []):
            on_shapes = deciding.intersection(node.output) and not carrying.intersection(
                node.output
            )
            if on_shapes or _absorbs(node, tensor, positive):
                continue
            if not _passes_on(node, tensor):
                return False
            pending += [name for name in node.output if name not in seen]
            seen.update(node.output)
    return True


def _absorbs(node: NodeProto, tensor: str, positive: bool) -> bool:
    if node.op_type == "Clip":
        bound = node.input[2:3] if positive else node.input[1:2]
        return any(bound) and tensor in (node.input[0], *bound)
    dropping = _DROPS_THE_HIGHEST if positive else _DROPS_THE_LOWEST
    return node.op_type in _IGNORES_SIZE or node.op_type in dropping


def _passes_on(node: NodeProto, tensor: str) -> bool:
    if node.op_type == "Sub":
        return tensor != node.input[1]
    return node.op_type in REARRANGES or node.op_type in _KEEPS_INFINITY
