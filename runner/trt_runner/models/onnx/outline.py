"""Describes an ONNX graph as an ``Outline``."""

import functools
import hashlib
import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.weights import values_of
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard
from trt_runner.models.outline import (
    COMPUTED,
    MOST_VALUES,
    Outline,
    OutlineNode,
    input_node,
    output_node,
    setting,
)

_INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type")
_TYPE_NAMES = {"FLOAT": "FP32", "FLOAT16": "FP16", "BFLOAT16": "BF16", "DOUBLE": "FP64"}
_WINDOWS = ("Conv", "Pool", "Col2Im")
_WINDOW_DEFAULTS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_UNSTATED_DEFAULTS: dict[str, dict[str, Hashable]] = {
    "Slice": {"steps": 1},
    "Pad": {"constant_value": 0},
    "Trilu": {"k": 0},
    "Resize": {"roi": (), "scales": (), "sizes": ()},
    "QuantizeLinear": {"type": "UINT8"},
}
"""Those that the schemas give only in prose."""
_LEARNED = ("Conv", "Gemm", "MatMul", "Norm", "PRelu", "LSTM", "GRU", "RNN")
"""Parts of the names of operators whose float constants are weights, however small."""
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_ROLES = {"W": "weight", "B": "bias", "Scale": "scale", "input_mean": "mean", "input_var": "var"}
_OWN_ROLES = {
    **dict.fromkeys(("Add", "Mul", "And", "Or", "Equal", "Max", "Min"), ("constant", "constant")),
    **dict.fromkeys(("Sub", "Less", "Greater"), ("left operand", "right operand")),
    **dict.fromkeys(("MatMul", "Gemm"), ("left weight", "weight", "bias")),
    "Div": ("dividend", "divisor"),
    "Pow": ("base", "exponent"),
    "Gather": ("table", "indices"),
    "Pad": ("data", "padding sizes", "constant_value", "axes"),
}


@dataclass(frozen=True)
class _Stored:
    """A constant as some node reads it."""

    name: str
    dims: tuple[int, ...]
    converted: bool = False
    """It comes through a Cast or Q/DQ, which remain nodes."""


def outline_of(working: WorkingGraph) -> Outline:
    def rank(tensor: str) -> int | None:
        return None if (dims := working.dims(tensor)) is None else len(dims)

    return Outline(_Reader(working).nodes(), working.value, rank)


class _Reader:
    def __init__(self, working: WorkingGraph) -> None:
        self._working, self._opset = working, walk.opset(working.model)
        self._stored = {n: _Stored(n, tuple(t.dims)) for n, t in working.constants.items()}
        self._aliases: dict[str, str] = {}
        self._parameters = _parameters(working.model)

    def nodes(self) -> Iterator[OutlineNode]:
        kept = [node for node in self._working.nodes.values() if not self._folds(node)]
        yield from (input_node(name, name) for name in self._working.inputs)
        for node in kept:
            yield self._node(node)
            for value in (value for body in walk.subgraphs(node) for value in body.input):
                yield input_node(value.name, self._working.untagged(value.name))
        yield from (output_node(self._aliases.get(n, n), n) for n in self._working.outputs)

    def _folds(self, node: NodeProto) -> bool:
        """Whether a node only names or lays out a constant, or passes a tensor on."""
        if not (node.input and node.output):
            return node.op_type == "Constant"
        operator, first, made = node.op_type, node.input[0], node.output[0]
        stored = self._stored.get(first)
        if operator == "Identity":
            self._aliases[made] = self._aliases.get(first, first)
            self._stored |= {made: stored} if stored else {}
            return True
        if stored and operator == "Transpose":
            order = walk.attribute(node, "perm", range(len(stored.dims))[::-1])
            self._stored[made] = replace(stored, dims=tuple(stored.dims[axis] for axis in order))
            return not stored.converted
        if stored and (operator == "Cast" or _is_quantizer(operator)):
            self._stored[made] = replace(stored, converted=True)
        return False

    def _node(self, node: NodeProto) -> OutlineNode:
        operator, flow = node.op_type, self._working.flow.nodes[node.name]
        formal, stated = _schema(operator, node.domain, self._opset)
        defaults = dict(stated)
        given = {entry.name: self._attribute(entry) for entry in node.attribute}
        reads, weights = [], []
        for position, name in enumerate(node.input):
            role = formal[position] if position < len(formal) else f"operand {position}"
            stored = self._stored.get(name)
            if name and (not stored or stored.converted):
                reads.append((position, self._aliases.get(name, name)))
            if stored:
                described, is_weight = self._constant(node, position, role, stored)
                given |= described
                weights += [stored.name] if is_weight else []
            elif name:
                defaults[role] = COMPUTED
        # The order in which an If's branches are stored means nothing.
        bodies = sorted(node.attribute, key=lambda entry: entry.name) if flow.inner else []
        results = [value.name for entry in bodies for value in entry.g.output]
        reads += [(i, self._aliases.get(n, n)) for i, n in enumerate(results, len(node.input))]
        if "Conv" in operator:
            # It repeats the weight's shape.
            given.pop("kernel_shape", None)
        if operator == "Reshape" and 0 not in _as_tuple(given.get("shape")):
            given.pop("allowzero", None)
        if operator == "Pad" and "pads" in given:
            given["padding sizes"] = given.pop("pads")
        return OutlineNode(
            self._working.origins[node.name].node,
            operator,
            reads,
            flow.outputs,
            {key: value for key, value in given.items() if value != defaults.get(key)},
            defaults,
            weights,
            node.name,
            moves=flow.moved is not None and not weights,
            reads_only_shape=flow.reads_only_shape,
            has_subgraphs=bool(flow.inner),
            custom=not is_standard(node),
        )

    def _constant(
        self, node: NodeProto, position: int, role: str, stored: _Stored
    ) -> tuple[dict[str, Hashable], bool]:
        """Returns the settings that a constant operand amounts to, and whether it is a weight."""
        tensor, size = self._working.constants[stored.name], math.prod(stored.dims)
        operator, is_index = node.op_type, tensor.data_type in _INDEX_TYPES
        if _is_quantizer(operator):
            # Calibration changes the values of scales, as training does those of weights.
            if position == 1:
                return {"scale": "per tensor" if size == 1 else "per channel or block"}, False
            return {"type": _type_name(tensor.data_type)} if position else {}, not position
        if size <= MOST_VALUES and (is_index or not self._is_learned(node, stored)):
            values = self._working.value(stored.name)
            assert values is not None
            return {role: setting(role, values.ravel().tolist())}, False
        described: dict[str, Hashable] = {role: f"of shape {list(stored.dims)}"}
        if not (is_index or stored.converted or tensor.data_type == TensorProto.FLOAT):
            described["type"] = _type_name(tensor.data_type)
        return described, not is_index

    def _is_learned(self, node: NodeProto, stored: _Stored) -> bool:
        if node.op_type in ("Resize", "Upsample"):
            return False
        if math.prod(stored.dims) != 1 or any(part in node.op_type for part in _LEARNED):
            return True
        if stored.name in self._parameters:
            return True
        producers = self._working.producers
        after_product = any(producers[n].op_type == "MatMul" for n in node.input if n in producers)
        return node.op_type == "Add" and bool(stored.dims) and after_product

    def _attribute(self, entry: AttributeProto) -> Hashable:
        if entry.type == AttributeProto.TENSOR and math.prod(entry.t.dims) <= MOST_VALUES:
            return setting(entry.name, values_of(entry.t, self._working.folder).ravel().tolist())
        return _plain_attribute(entry)


def _parameters(model: onnx.ModelProto) -> set[str]:
    """Returns the initializers that PyTorch's exporters have made of a module's parameters."""
    for entry in model.graph.metadata_props:
        if entry.key == _SIGNATURE:
            return set(re.findall(r"PARAMETER\b[^'\n]{0,300}target='([^']+)'", entry.value))
    # TorchScript's writes a literal as a node, and names a parameter by its path in the module.
    is_torchscript = model.producer_name == "pytorch" and model.ir_version < 10
    names = (tensor.name for tensor in model.graph.initializer) if is_torchscript else ()
    return {name for name in names if re.fullmatch(r"[A-Za-z][\w.]*", name)}


def _plain_attribute(entry: AttributeProto) -> Hashable:
    if entry.type in (AttributeProto.UNDEFINED, AttributeProto.GRAPH, AttributeProto.GRAPHS):
        return None
    if entry.type == AttributeProto.TENSOR:
        return f"of shape {list(entry.t.dims)}"
    if entry.name in _TYPE_ATTRIBUTES and entry.i in TensorProto.DataType.values()[1:]:
        return _type_name(entry.i)
    if entry.ByteSize() > 1024:
        return f"with digest {hashlib.sha256(entry.SerializeToString()).hexdigest()[:8]}"
    return setting(entry.name, helper.get_attribute_value(entry))


@functools.cache
def _schema(operator: str, domain: str, opset: int) -> tuple[list[str], dict[str, Hashable]]:
    """Returns the names of an operator's operands, and its defaults."""
    defaults: dict[str, Hashable] = {"type": "FP32"} | _UNSTATED_DEFAULTS.get(operator, {})
    if domain not in walk.STANDARD_DOMAINS or not onnx.defs.has(operator, opset):
        return [], defaults
    # An attribute that a later opset added has, by default, the earlier behavior.
    schema = onnx.defs.get_schema(operator, opset)
    for version in (onnx.defs.get_schema(operator), schema):
        defaults |= {n: _plain_attribute(a.default_value) for n, a in version.attributes.items()}
    defaults |= _WINDOW_DEFAULTS if any(part in operator for part in _WINDOWS) else {}
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    names = [_ROLES.get(each.name, each.name) for each in schema.inputs if each.option != variadic]
    return list(_OWN_ROLES.get(operator, names)), defaults


def _is_quantizer(operator: str) -> bool:
    return operator.endswith(("QuantizeLinear", "DequantizeLinear"))


def _type_name(element_type: int) -> str:
    name: str = TensorProto.DataType.Name(element_type)
    return _TYPE_NAMES.get(name, name)


def _as_tuple(value: Hashable) -> tuple[Hashable, ...]:
    return value if isinstance(value, tuple) else (value,)
