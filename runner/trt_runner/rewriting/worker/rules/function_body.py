"""Newer operators that ONNX itself defines in terms of older ones."""

from typing import Any

import onnx
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import SOURCE, Site, require

_OPERATORS = ("Attention", "RotaryEmbedding", "BlackmanWindow", "HammingWindow", "HannWindow")


def _type_of(site: Site, value: ir.Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    rank = site.known.rank(value)
    shape = None if rank is None else [None] * rank
    return onnx.helper.make_tensor_type_proto(site.dtype(value), shape)


def _body(site: Site, schema: Any) -> ir.Function:
    # ONNX has another body for each opset in which one of the body's operators changed.
    if plain := [opset for opset in schema.function_opset_versions if opset <= site.opset]:
        content = schema.get_function_with_opset_version(max(plain))
        return ir.serde.deserialize_function(onnx.FunctionProto.FromString(content))
    opsets = [
        each for each in schema.context_dependent_function_opset_versions if each <= site.opset
    ]
    require(opsets, "ONNX does not define it as a function")
    content = schema.get_context_dependent_function_with_opset_version(
        max(opsets),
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
    for node in body.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.is_ref():
                del node.attributes[name]
                if (value := given.get(attribute.ref_attr_name or "")) is not None:
                    node.attributes[name] = ir.convenience.convert_attribute(name, value)
    operands = dict(zip(body.inputs, site.inputs(len(body.inputs)), strict=True))
    outputs = site.op.inline(body.graph, operands)
    for node in site.op.nodes:
        node.meta.pop(SOURCE, None)
    return outputs


def _is_function(site: Site) -> bool:
    name = site.node.op_type
    schema: Any = onnx.defs.has(name, site.opset) and onnx.defs.get_schema(name, site.opset)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


RULE = Rule(
    id="function-body",
    title="Write an operator out, as ONNX defines it",
    operators=_OPERATORS,
    replacement=replacement,
    fixes=_OPERATORS,
)
ANY = Rule(
    id=RULE.id,
    title=RULE.title,
    condition=_is_function,
    replacement=replacement,
)
