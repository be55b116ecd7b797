"""Describes an ONNX graph as a ``Dataflow``, and tells which tensors decide shapes."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from onnx import NodeProto, TensorProto

from trt_runner.models.dataflow import Dataflow, ElementKind, FlowNode
from trt_runner.models.onnx import walk

if TYPE_CHECKING:
    from trt_runner.models.onnx.working_graph import WorkingGraph

# The operands whose values decide the shape of the operator's output.
_SHAPE_OPERANDS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Upsample": (1,),
}
_ONLY_MOVES = frozenset(
    {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
    | {"Concat", "Split", "Slice", "Gather"}
)
_RANDOM = re.compile("Bernoulli|Multinomial|Random(Normal|Uniform)(Like)?")
_KINDS: dict[int, ElementKind] = {
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT: "other float",
    TensorProto.DOUBLE: "other float",
    TensorProto.STRING: "no number",
}


def dataflow_of(working: WorkingGraph) -> Dataflow:
    nodes = {tag: _flow_node(node, working) for tag, node in working.nodes.items()}
    inputs = [value.name for value in working.model.graph.input]
    return Dataflow(nodes, inputs, working.constants, partial(_kind, working))


def _flow_node(node: NodeProto, working: WorkingGraph) -> FlowNode:
    operator, reads, held = node.op_type, walk.reads(node), list(walk.all_nodes([node]))
    moved = node.input[:] if operator == "Concat" else node.input[:1]
    return FlowNode(
        node.name,
        operator,
        reads,
        list(node.output),
        moved if operator in _ONLY_MOVES else None,
        reads_only_shape=operator in ("Shape", "Size"),
        random=[each.name for each in held if _is_random(each, working)],
        inner=[each.name for each in held[1:]],
        inner_inputs=[value.name for entry in node.attribute for value in entry.g.input],
        captured=set(reads).difference(node.input),
    )


def _is_random(node: NodeProto, working: WorkingGraph) -> bool:
    if node.op_type == "Dropout":
        return len(node.input) > 2 and bool(working.value(node.input[2]))
    return bool(_RANDOM.fullmatch(node.op_type))


def _kind(working: WorkingGraph, tensor: str) -> ElementKind:
    """Returns what a tensor holds. One of unknown type is taken to hold numbers."""
    if tensor in working.types and not working.types[tensor].HasField("tensor_type"):
        return "no number"
    return _KINDS.get(working.element_type(tensor), "other number")


def shape_operands(node: NodeProto) -> list[str]:
    positions = _SHAPE_OPERANDS.get(node.op_type, ())
    if node.op_type == "Resize" and len(node.input) == 2:
        positions = (1,)
    return [node.input[index] for index in positions if index < len(node.input)]


def shape_deciding(working: WorkingGraph) -> set[str]:
    """Returns the tensors whose values end up in some tensor's shape."""
    operands = (name for node in working.nodes.values() for name in shape_operands(node))
    return working.flow.upstream(operands, by_value=True)
