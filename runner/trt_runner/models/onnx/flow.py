"""What kinds of ONNX operators do: move values, draw numbers, make choices or decide shapes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

from onnx import NodeProto, TensorProto

from trt_runner.models.dataflow import Dataflow, ElementKind, FlowNode
from trt_runner.models.graph import Choice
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
RANDOM = {"Bernoulli", "Multinomial"}
RANDOM |= {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_KINDS: dict[int, ElementKind] = {
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT: "other float",
    TensorProto.DOUBLE: "other float",
    TensorProto.BOOL: "bool",
    TensorProto.STRING: "no number",
}


_COMPARES = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
_ROUNDS: dict[str, Literal["round", "floor", "ceil", "sign", "trunc"]] = {
    "Round": "round",
    "Floor": "floor",
    "Ceil": "ceil",
    "Sign": "sign",
    "Cast": "trunc",
}
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)


def dataflow_of(working: WorkingGraph) -> Dataflow:
    nodes = {tag: _flow_node(node, working) for tag, node in working.nodes.items()}
    return Dataflow(nodes, list(working.inputs), working.constants, partial(_kind, working))


def _flow_node(node: NodeProto, working: WorkingGraph) -> FlowNode:
    operator, reads, held = node.op_type, walk.reads(node), list(walk.all_nodes([node]))
    moved = node.input[:] if operator == "Concat" else node.input[:1]
    return FlowNode(
        node.name,
        operator,
        node.input,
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
    return node.op_type in RANDOM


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


def choice_of(node: NodeProto, working: WorkingGraph) -> Choice | None:
    """Returns what a node decides by, if its result jumps at a tie or a threshold."""
    operator, output = node.op_type, node.output[-1]
    if operator in ("TopK", "ArgMax", "ArgMin"):
        axis = walk.attribute(node, "axis", -1 if operator == "TopK" else 0)
        in_order = bool(walk.attribute(node, "sorted", 1))
        return Choice(node.name, "select", [node.input[0]], output, axis, in_order)
    if not node.input or working.element_type(node.input[0]) not in walk.FLOAT_TYPES:
        return None
    if operator in _COMPARES:
        return Choice(node.name, "compare", list(node.input), output)
    if operator in _ROUNDS and (operator != "Cast" or walk.attribute(node, "to") in _INDEX_TYPES):
        return Choice(node.name, _ROUNDS[operator], list(node.input), output)
    return None
