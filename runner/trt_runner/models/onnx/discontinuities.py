"""Finds the nodes whose result jumps at a tie or a threshold, and lets a caller give it."""

from collections.abc import Sequence
from typing import Literal

from onnx import NodeProto, TensorProto, helper

from trt_runner.models.graph import Choice
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.expose import FLOAT_TYPES, shown_type
from trt_runner.models.onnx.retype import Typed
from trt_runner.models.onnx.working_graph import WorkingGraph

_COMPARES = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
_ROUNDS: dict[str, Literal["round", "floor", "ceil", "sign", "trunc"]] = {
    "Round": "round",
    "Floor": "floor",
    "Ceil": "ceil",
    "Sign": "sign",
    "Cast": "trunc",
}
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)


def choice_of(node: NodeProto, working: WorkingGraph) -> Choice | None:
    operator, output = node.op_type, node.output[-1]
    if operator in ("TopK", "ArgMax", "ArgMin"):
        axis = walk.attribute(node, "axis", -1 if operator == "TopK" else 0)
        in_order = bool(walk.attribute(node, "sorted", 1))
        return Choice(node.name, "select", [node.input[0]], output, axis, in_order)
    if not node.input or working.element_type(node.input[0]) not in FLOAT_TYPES:
        return None
    if operator in _COMPARES:
        return Choice(node.name, "compare", list(node.input), output)
    if operator in _ROUNDS and (operator != "Cast" or walk.attribute(node, "to") in _INDEX_TYPES):
        return Choice(node.name, _ROUNDS[operator], list(node.input), output)
    return None


def following(source: Typed, choices: Sequence[Choice]) -> Typed:
    """Returns the model with the output of each of these nodes taken from a new input."""
    model, types = walk.copy_of(source.model), dict(source.types)
    by_tag, nodes = {choice.tag: choice for choice in choices}, []
    for node in model.graph.node:
        nodes.append(node)
        if choice := by_tag.get(node.name):
            made, node.output[-1] = node.output[-1], choice.own
            types[choice.own] = kind = types.get(made) or TensorProto.INT64
            nodes.append(helper.make_node("Cast", [choice.given], [made], to=kind))
            given = helper.make_tensor_value_info(choice.given, shown_type(kind), None)
            model.graph.input.append(given)
    walk.set_nodes(model.graph, nodes)
    return Typed(model, types)
