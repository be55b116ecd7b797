"""Finds the nodes that a version rule is about."""

from onnx import NodeProto

from trt_runner.models.onnx import walk
from trt_runner.suites.coverage.versions.rule import (
    Attribute,
    Condition,
    Dynamic,
    Either,
    Form,
    Input,
    NoAttribute,
    Opset,
    Output,
    Rule,
    Uses,
)
from trt_runner.suites.coverage.worker.forms import FORMS
from trt_runner.suites.coverage.worker.parser_view import DYNAMIC, ParserView


def matching(rule: Rule, view: ParserView) -> list[NodeProto]:
    """Returns the nodes that meet the rule's conditions, whatever the release.

    The parser imports a node that nothing reads too, but misreading it does no harm.
    """
    return [
        node
        for node in view.nodes
        if not rule.operators or node.op_type in rule.operators
        if all(_holds(condition, node, view) for condition in rule.when)
        if rule.effect != "wrong" or rule.rtx == "lacks" or view.affects_outputs(node)
    ]


def _holds(condition: Condition, node: NodeProto, view: ParserView) -> bool:
    match condition:
        case Attribute(name, values, other_than):
            value = walk.attribute(node, name)
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            return value is not None and value not in other_than and (not values or value in values)
        case NoAttribute(name):
            return walk.attribute(node, name) is None
        case Input(index, kinds, types, ranks):
            return (
                view.kind(node, index) in kinds
                and (not types or view.type(node.input[index]) in types)
                and (not ranks or view.rank(node.input[index]) in ranks)
            )
        case Dynamic(index, axis):
            sizes = view.sizes(node.input[index]) if index < len(node.input) else ()
            return DYNAMIC in (sizes if axis is None else sizes[axis : axis + 1])
        case Output(index, types):
            return index < len(node.output) and (
                not types or view.type(node.output[index]) in types
            )
        case Uses(type):
            return any(view.type(name) == type for name in (*node.input, *node.output))
        case Opset(since):
            return walk.opset(view.working.model) >= since
        case Form(name):
            return FORMS[name](node, view)
        case Either(conditions):
            return any(_holds(each, node, view) for each in conditions)
