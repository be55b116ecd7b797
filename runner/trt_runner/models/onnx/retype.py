"""Changes the type that nodes compute in. TensorRT 11 and RTX take precision from the model.

Every tensor keeps its name and type, as a Cast from the retyped one. So the interface stays, and
any tensor of a derived model can be compared with the original's.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    version_converter,
)

from trt_ci.vocabulary import Precision
from trt_runner.models.graph import FP16_MAX
from trt_runner.models.onnx import flow, scopes, walk
from trt_runner.models.onnx.working_graph import WorkingGraph, infer_types, is_standard

ELEMENT_TYPES: dict[Precision, int] = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
_LARGEST: dict[Precision, float] = {"fp16": FP16_MAX, "bf16": 3.3895313892515355e38}
MODERN_OPSET = 13
"""The first with BF16, and with a quantization scale for each channel."""
# These take their type from an attribute, or have a type that is part of their meaning.
_LEFT_ALONE = {
    "Bernoulli",
    "Cast",
    "CastLike",
    "Constant",
    "ConstantOfShape",
    "DequantizeLinear",
    "EyeLike",
    "Multinomial",
    "NonMaxSuppression",
    "QuantizeLinear",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Range",
    "Shape",
    "Size",
}
# Each value of their outputs is one of an input, or zero, so rounding it again changes nothing.
_EXACT = {"Concat", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Relu", "Reshape"}
_EXACT |= {"Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where"}


@dataclass(frozen=True)
class Typed:
    """A model, and the element type of each of its tensors that has a known one."""

    model: ModelProto
    types: dict[str, int]
    unrounded: dict[str, str] = field(default_factory=dict)
    """For an FP16 or BF16 tensor that is computed in FP32, the tensor that holds that result."""


def original(working: WorkingGraph) -> Typed:
    return Typed(working.model, {name: working.element_type(name) for name in working.types})


def upgraded(working: WorkingGraph) -> Typed:
    """In ``MODERN_OPSET`` at least, unless ONNX's converter lacks an adapter for some operator."""
    if walk.opset(working.model) >= MODERN_OPSET:
        return original(working)
    try:
        converted = version_converter.convert_version(working.model, MODERN_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return original(working)
    # Only the nodes are taken, since the converter also rewrites the interface's shapes.
    model = walk.copy_of(working.model)
    walk.set_nodes(model.graph, converted.graph.node)
    added = [t for t in converted.graph.initializer if t.name not in working.constants]
    model.graph.initializer.extend(added)
    model.ClearField("opset_import")
    model.opset_import.extend(converted.opset_import)
    # It gives the tensors that it adds the same names in each branch.
    scopes.make_names_unique(model.graph)
    return Typed(model, {name: t.tensor_type.elem_type for name, t in infer_types(model).items()})


def at_precision(working: WorkingGraph, precision: Precision, keep: set[str]) -> Typed:
    """FP32 nodes in FP16 or BF16, except the ``keep`` tags and all that only computes shapes."""
    carrying, deciding = working.flow.data, flow.shape_deciding(working)

    def chosen(node: NodeProto) -> bool:
        # TensorRT pads a recurrent layer that has lengths with FP32, whatever the layer's type.
        if node.op_type in ("GRU", "LSTM", "RNN") and any(node.input[4:5]):
            return False
        # Its parser misreads a Mean in any type but FP32.
        if node.op_type == "Mean":
            return False
        on_data = bool(carrying.intersection(node.output))
        return on_data and node.name not in keep and not deciding.intersection(node.output)

    def bound(name: str) -> float | None:
        beyond = name not in working.constants or exceeds(working, name, precision)
        return _LARGEST[precision] if name not in carrying and beyond else None

    retyping = _Retyping(TensorProto.FLOAT, ELEMENT_TYPES[precision], chosen, bound)
    return retyping.apply(upgraded(working) if precision == "bf16" else original(working))


def in_fp32(
    source: Typed, precision: Precision, *, rounding: bool, only: Collection[str] | None = None
) -> Typed:
    """FP16 or BF16 nodes in FP32. With ``rounding``, each result is rounded as if it were stored.

    ONNX Runtime on a CPU computes in FP32 anyway, and hides an overflow unless made to round.
    """
    retyping = _Retyping(
        ELEMENT_TYPES[precision],
        TensorProto.FLOAT,
        lambda node: only is None or node.name in only,
        chained=not rounding,
    )
    return retyping.apply(source)


def widened(source: Typed, old: int, new: int, only: Collection[str]) -> Typed:
    """The nodes with these tags in a wider type, in which their Casts lose nothing either."""
    return _Retyping(old, new, lambda node: node.name in only).apply(source)


def without_float64(working: WorkingGraph) -> Typed:
    """Float64 nodes in FP32 with their constants clamped, which is how TensorRT parses them."""
    largest = float(np.finfo(np.float32).max)
    retyping = _Retyping(
        TensorProto.DOUBLE,
        TensorProto.FLOAT,
        lambda _: True,
        lambda name: largest if name in working.constants else None,
    )
    return retyping.apply(original(working))


def exceeds(working: WorkingGraph, name: str, precision: Precision) -> bool:
    """Whether a constant has a finite value beyond the precision's range."""
    largest = _LARGEST[precision]
    value = working.value(name) if working.element_type(name) == TensorProto.FLOAT else None
    # Two passes that allocate nothing clear nearly all weights.
    if value is None or -largest <= value.min(initial=0) <= value.max(initial=0) <= largest:
        return False
    return bool(np.abs(value).max(initial=0, where=np.isfinite(value)) > largest)


@dataclass
class _Retyping:
    old: int
    new: int
    chosen: Callable[[NodeProto], bool]
    bound: Callable[[str], float | None] = lambda _: None
    """Masks use constants such as -3e38, which converters clamp and a Cast would make infinite."""
    chained: bool = True
    """A retyped node reads its retyped predecessor directly."""
    _types: dict[str, int] = field(default_factory=dict)

    def apply(self, source: Typed) -> Typed:
        model, self._types = walk.copy_of(source.model), dict(source.types)
        twins = self._graph(model.graph, {})
        return Typed(model, self._types, source.unrounded | twins if self._widens else {})

    @property
    def _widens(self) -> bool:
        """Whether a Cast to or from the old type gives way to the new one."""
        return self.chained and self.new not in ELEMENT_TYPES.values()

    def _graph(self, graph: GraphProto, outer: dict[str, str]) -> dict[str, str]:
        twins, nodes = dict(outer), list[NodeProto]()
        for node in graph.node:
            for inner in walk.subgraphs(node):
                self._graph(inner, twins)
            inputs, outputs = self._operands(node)
            if node.op_type in ("Cast", "CastLike") and self._widens:
                # Going through the narrow tensor would round, and could overflow.
                node.input[0] = twins.get(node.input[0], node.input[0])
            if self._widens and self._narrows(node):
                # What a Cast loses is part of the error, so its readers get the value before it.
                wide = helper.make_node("Cast", node.input[:1], node.output, node.name, to=self.new)
                node, outputs = wide, [0]
            for index in inputs:
                name = node.input[index]
                if name not in twins:
                    twins[name] = self._enter(name, graph, nodes)
                node.input[index] = twins[name]
            nodes.append(node)
            for index in outputs:
                name = node.output[index]
                node.output[index] = twin = self._name(self.new)
                nodes.append(helper.make_node("Cast", [twin], [name], f"{twin}_back", to=self.old))
                if self.chained or node.op_type in _EXACT:
                    twins[name] = twin
        walk.set_nodes(graph, nodes)
        return twins

    def _narrows(self, node: NodeProto) -> bool:
        casts = node.op_type in ("Cast", "CastLike") and is_standard(node)
        return casts and self._types.get(node.output[0]) == self.old and self.chosen(node)

    def _name(self, element_type: int) -> str:
        name = f"trtbot_tensor_{len(self._types)}_"
        self._types[name] = element_type
        return name

    def _enter(self, name: str, graph: GraphProto, nodes: list[NodeProto]) -> str:
        if largest := self.bound(name):
            for kind, bound in (("Min", largest), ("Max", -largest)):
                limit, clamped = self._name(self.old), self._name(self.old)
                graph.initializer.append(helper.make_tensor(limit, self.old, [], [bound]))
                nodes.append(helper.make_node(kind, [name, limit], [clamped], clamped))
                name = clamped
        twin = self._name(self.new)
        nodes.append(helper.make_node("Cast", [name], [twin], twin, to=self.new))
        return twin

    def _operands(self, node: NodeProto) -> tuple[list[int], list[int]]:
        """The positions of the inputs and outputs whose type changes."""
        if not is_standard(node) or node.op_type in _LEFT_ALONE or any(walk.subgraphs(node)):
            return [], []
        if not self.chosen(node) or not all(self._types.get(name) for name in node.input if name):
            return [], []
        # The newest schema, since TensorRT takes BF16 in opsets from before ONNX allowed it.
        schema = onnx.defs.get_schema(node.op_type)
        wanted = f"tensor({TensorProto.DataType.Name(self.new).lower()})"
        free = {c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs}
        shaping = flow.shape_operands(node)
        inputs = {
            index: schema.inputs[min(index, len(schema.inputs) - 1)].type_str
            for index, name in enumerate(node.input)
            if self._types.get(name) == self.old and name not in shaping
        }
        if node.op_type == "Resize":
            # Its region of interest has a type of its own, and TensorRT wants it as a constant.
            inputs.pop(1, None)
        changed = free.intersection(inputs.values())
        outputs = [
            index
            for index, name in enumerate(node.output)
            if name and schema.outputs[min(index, len(schema.outputs) - 1)].type_str in changed
        ]
        return [index for index, parameter in inputs.items() if parameter in changed], outputs
