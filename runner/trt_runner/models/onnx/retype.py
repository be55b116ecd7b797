"""Changes the type that nodes compute in. TensorRT 11 and RTX take precision from the model.

Every tensor keeps its name and type, as a Cast from the retyped one. So the interface stays, and
any tensor of a derived model can be compared with the original's. The common converters leave
invalid graphs, lack BF16, or need PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from trt_ci.vocabulary import Precision
from trt_runner.models.onnx import flow, walk
from trt_runner.models.onnx.working_graph import is_standard

ELEMENT_TYPES: dict[Precision, int] = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}

# These take their type from an attribute, or have a type that is part of their meaning.
_LEFT_ALONE = flow.RANDOM | {"Cast", "CastLike", "Constant", "ConstantOfShape", "EyeLike", "Range"}
_LEFT_ALONE |= {"DequantizeLinear", "QuantizeLinear", "NonMaxSuppression", "Shape", "Size"}
# Each value of their outputs is one of an input, or zero, so rounding it again changes nothing.
_EXACT = {"Concat", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Relu", "Reshape"}
_EXACT |= {"Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where"}


@dataclass
class Retyping:
    """Makes the ``chosen`` nodes compute in the ``new`` type in place of the ``old``."""

    old: int
    new: int
    chosen: Callable[[NodeProto], bool]
    bound: Callable[[str], float | None] = lambda _: None
    """Masks use constants such as -3e38, which converters clamp and a Cast would make infinite."""
    chained: bool = True
    """A retyped node reads its retyped predecessor directly."""
    _types: dict[str, int] = field(default_factory=dict)

    def apply(self, graph: GraphProto, types: dict[str, int]) -> dict[str, str]:
        """Changes a graph and its tensors' types, and returns each one's twin in the new type."""
        self._types = types
        return self._graph(graph, {})

    @property
    def widens(self) -> bool:
        """Whether a Cast to or from the old type gives way to the new one."""
        return self.chained and self.new not in ELEMENT_TYPES.values()

    def _graph(self, graph: GraphProto, outer: dict[str, str]) -> dict[str, str]:
        twins, nodes = dict(outer), list[NodeProto]()
        for node in graph.node:
            for inner in walk.subgraphs(node):
                self._graph(inner, twins)
            inputs, outputs = self._operands(node)
            if node.op_type in ("Cast", "CastLike") and self.widens:
                # Going through the narrow tensor would round, and could overflow.
                node.input[0] = twins.get(node.input[0], node.input[0])
            if self.widens and self._narrows(node):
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
        """Returns the positions of the inputs and outputs whose type changes."""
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
