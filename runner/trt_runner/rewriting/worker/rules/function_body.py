"""Newer operators that ONNX itself defines in terms of older ones."""

from typing import Any

import onnx
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_OPERATORS = ("Attention", "RotaryEmbedding", "BlackmanWindow", "HammingWindow", "HannWindow")


def _type_of(site: Site, value: ir.Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    rank = site.known.rank(value)
    shape = None if rank is None else [None] * rank
    return onnx.helper.make_tensor_type_proto(site.dtype(value), shape)


def _body(site: Site, schema: Any) -> ir.Function:
    if schema.has_function:
        return ir.serde.deserialize_function(schema.function_body)
    require(schema.has_context_dependent_function, "ONNX does not define it as a function")
    content = schema.get_context_dependent_function(
        ir.serde.serialize_node(site.node).SerializeToString(),
        [_type_of(site, value).SerializeToString() for value in site.node.inputs],
    )
    require(content, "ONNX has no function for this form of it")
    function = onnx.FunctionProto.FromString(content)
    # It declares every optional output, and makes only those that the node has.
    made = {name for node in function.node for name in node.output}
    function.node.extend(
        onnx.helper.make_node("Identity", function.input[:1], [name])
        for name in function.output
        if name not in made
    )
    return ir.serde.deserialize_function(function)


def replacement(site: Site) -> Outputs:
    schema = onnx.defs.get_schema(site.node.op_type, site.opset)
    body = _body(site, schema)
    declared = (each.default_value for each in schema.attributes.values())
    given = {
        each.name: ir.serde.deserialize_attribute(each).value for each in declared if each.type
    }
    given |= {name: site.attribute(name) for name in site.node.attributes}
    made: dict[Any, Any] = dict(zip(body.inputs, site.inputs(len(body.inputs)), strict=True))
    for node in body:
        referred = {
            name: given.get(attribute.ref_attr_name or "")
            for name, attribute in node.attributes.items()
            if attribute.is_ref()
        }
        outputs = site.op.copy(node, [made.get(value) for value in node.inputs], **referred)
        made.update(zip(node.outputs, outputs, strict=False))
    return [made[value] for value in body.outputs]


RULE = Rule(
    id="function-body",
    title="Write an operator out, as ONNX defines it",
    operators=_OPERATORS,
    replacement=replacement,
    fixes=_OPERATORS,
)
