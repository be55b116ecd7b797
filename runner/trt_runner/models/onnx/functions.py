"""Inlines a model's local functions."""

import contextlib

import onnx
from onnx import FunctionProto, ModelProto, inliner

from trt_runner.models.onnx import walk


def inlined(model: ModelProto) -> ModelProto:
    """Takes over ``model``, and returns it with each function's body in place of its calls.

    ONNX's inliner drops a function's default attributes, and skips one of another opset.
    """
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in walk.all_nodes(nodes):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    for function in model.functions:
        _move_to_opset(function, walk.opset(model))
    with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
        return inliner.inline_local_functions(model)
    return model


def _move_to_opset(function: FunctionProto, opset: int) -> None:
    """Moves a function to an opset in which all its operators are the same, as ONNX demands."""
    operators = {
        n.op_type for n in walk.all_nodes(function.node) if n.domain in walk.STANDARD_DOMAINS
    }
    for own in function.opset_import:
        if own.domain in walk.STANDARD_DOMAINS and all(
            _defined_in(name, own.version) == _defined_in(name, opset) for name in operators
        ):
            own.version = opset or own.version


def _defined_in(operator: str, opset: int) -> int | None:
    is_defined = onnx.defs.has(operator, opset)
    return onnx.defs.get_schema(operator, opset).since_version if is_defined else None
