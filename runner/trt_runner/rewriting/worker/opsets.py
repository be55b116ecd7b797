"""Moves a model to another opset.

Up, where a rule needs newer operators. Down, where a form that TensorRT misreads has no other
spelling: ONNX's version converter has no adapter down from most opsets after 17.
"""

from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from onnx import ModelProto, helper, version_converter

from trt_runner.backends.native_text import plain
from trt_runner.models.onnx import walk
from trt_runner.rewriting.worker.knowledge import Knowledge, name_of
from trt_runner.rewriting.worker.site import RefusalError, Site, require

NEEDED = {"GridSample-mode": 19, "Reduce-axes-input": 17, "ReduceLogSumExp-axes-input": 17}
"""The newest opset without each version rule's form."""
_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}
_UNINFERRED = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
_OTHER_MEANING = ("DFT", "GroupNormalization")


@dataclass(frozen=True)
class _Form:
    inputs: list[ir.Value | None]
    attributes: dict[str, Any]


def raised(model: ModelProto, opset: int) -> ModelProto:
    """Returns the model at a newer opset, with the same interface and metadata."""
    require(not model.functions, "it has local functions")
    graph = model.graph
    if walk.opset(model):
        try:
            converted = version_converter.convert_version(model, opset).graph
        except (RuntimeError, version_converter.ConvertError, *_UNINFERRED) as error:
            raise RefusalError(plain(str(error).rpartition("failed: ")[2])) from None
        walk.set_nodes(graph, converted.node)
        walk.set_field(graph, "initializer", converted.initializer)
    if model.ir_version < 4:
        # Every initializer had to be listed as an input, which now would make it a default.
        stored = {tensor.name for tensor in graph.initializer}
        walk.set_field(graph, "input", [v for v in graph.input if v.name not in stored])
    standard = helper.make_opsetid("", opset)
    others = [each for each in model.opset_import if each.domain not in walk.STANDARD_DOMAINS]
    walk.set_field(model, "opset_import", [standard, *others])
    model.ir_version = max(model.ir_version, helper.find_min_ir_version_for([standard]))
    return model


def missing_operators(model: ir.Model, opset: int) -> set[str]:
    used = {node.op_type for node in model.graph.all_nodes() if node.domain == ""}
    return {name for name in used if not onnx.defs.has(name, opset)}


def lower(
    model: ir.Model, opset: int, known: Knowledge
) -> list[tuple[ir.Node, list[ir.Value | None]]]:
    """Returns each node that changed, with the inputs it lost. A refusal changes nothing."""
    require(not model.functions, "it has local functions")
    forms = {}
    for node in model.graph.all_nodes():
        if node.domain == "" and onnx.defs.has(node.op_type, known.opset):
            try:
                forms[node] = _older_form(Site(node, known), opset)
            except RefusalError as reason:
                raise RefusalError(f"at {name_of(node)} ({node.op_type}), {reason}") from None
    changed = []
    for node, form in forms.items():
        if form and (form.inputs, form.attributes) != (list(node.inputs), dict(node.attributes)):
            changed.append((node, list(node.inputs[len(form.inputs) :])))
            node.resize_inputs(len(form.inputs))
            node.attributes.clear()
            node.attributes.update(
                (each.name, each) for each in ir.convenience.convert_attributes(form.attributes)
            )
    model.opset_imports[""] = opset
    return changed


def _older_form(site: Site, opset: int) -> _Form | None:
    """Returns None for an operator that is the same in both opsets."""
    node, name = site.node, site.node.op_type
    if (new := onnx.defs.get_schema(name, site.opset)).since_version <= opset:
        return None
    require(onnx.defs.has(name, opset), "the operator is newer")
    require(name not in _OTHER_MEANING, "the operator had another meaning")
    old = onnx.defs.get_schema(name, opset)
    inputs, attributes = list(node.inputs), dict[str, Any](node.attributes)
    if name.startswith("Reduce") and "axes" in old.attributes and inputs[1:]:
        if (axes := inputs.pop()) is not None and site.constant(axes).size:
            attributes["axes"] = site.constant(axes).tolist()
            attributes.pop("noop_with_empty_axes", None)
    elif name == "GridSample":
        require(site.known.rank(site.inputs(1)[0]) in (4, None), "it took only 4-D input")
        attributes["mode"] = _OLD_MODES[site.attribute("mode", "linear")]
    elif name == "Split" and attributes.pop("num_outputs", None):
        size = site.shape(site.inputs(1)[0])[site.attribute("axis", 0)]
        require(size % len(node.outputs) == 0, "its parts may be unequal")
    for added in attributes.keys() - old.attributes.keys():
        default = new.attributes[added].default_value if added in new.attributes else None
        value = ir.serde.deserialize_attribute(default).value if default and default.type else None
        is_plain = added == "dilations" and set(site.attribute(added)) == {1}
        require(is_plain or site.attribute(added) == value, f"it had no attribute {added}")
        del attributes[added]
    while inputs and inputs[-1] is None:
        inputs.pop()
    require(len(inputs) <= old.max_input, "it had fewer inputs")
    return _Form(inputs, attributes)
