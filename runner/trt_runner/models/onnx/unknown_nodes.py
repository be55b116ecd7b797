"""The parts of a model that the CPU can run, where it has no kernel for some nodes."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import FP16_MAX
from trt_runner.models.onnx import flow, walk
from trt_runner.models.onnx.expose import FLOAT_TYPES
from trt_runner.models.onnx.placeholders import placeholders
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard

_T = TensorProto
_NO_KERNEL = re.compile(
    r":([^\s:]+)\(-?\d+\) is not a registered function|No Op registered for (\S+) "
    r"|Could not find an implementation for ([^\s(]+)\("
)
_COMPARABLE = (*FLOAT_TYPES, _T.INT32, _T.INT64, _T.BOOL)
_RUNS_BY_VALUE = ("NonZero", "NonMaxSuppression", "Compress", "Unique", "If", "Loop", "RoiAlign")
_ENDS_A_MASK = ("Softmax", "Sigmoid", "Exp", "Clip", "Max", "Attention", "Shape")


class UnknownNodes:
    def __init__(self, working: WorkingGraph, unknown: Collection[str]) -> None:
        self._working, self._graph = working, working.model.graph
        self.tags = [tag for tag in working.nodes if tag in unknown]
        # An If or a Loop that holds one is left out whole.
        self._cut = {
            top.name
            for top in self._graph.node
            if any(node.name in unknown for node in walk.all_nodes([top]))
        }
        self._guessed: set[str] = set()

    @cached_property
    def later(self) -> set[str]:
        """The tags of the nodes that are left out, and of all that depend on them."""
        return self._downstream(self._cut)

    @cached_property
    def lost_outputs(self) -> list[str]:
        return [value.name for value in self._graph.output if self._is_later(value.name)]

    @property
    def has_nodes_after(self) -> bool:
        return any(node.name in self.later - self._cut for node in self._graph.node)

    @cached_property
    def boundary(self) -> list[TensorSpec]:
        """The last tensors that are computed from the inputs without an unknown node."""
        working, graph = self._working, self._graph
        carrying = working.flow.data
        pending = [n for node in graph.node if node.name in self.later for n in walk.reads(node)]
        seen, found, masks = {value.name for value in graph.output}, [], self._masks()
        while pending:
            name = pending.pop(0)
            if name in carrying and name in working.producers and name not in seen:
                seen.add(name)
                if self._is_later(name):
                    continue
                if working.element_type(name) in _COMPARABLE and name not in masks:
                    found.append(self._spec(name))
                else:
                    pending += walk.reads(working.producers[name])
        return found

    def before(self) -> WorkingGraph:
        """All that needs no unknown node, with ``boundary`` as further outputs."""
        model = walk.copy_of(self._working.model)
        model.graph.ClearField("output")
        model.graph.output.extend(v for v in self._graph.output if v.name not in self.lost_outputs)
        for name in (spec.name for spec in self.boundary):
            kind = self._working.element_type(name)
            model.graph.output.append(helper.make_tensor_value_info(name, kind, None))
        walk.prune(model.graph)
        return self._working.derived(model, {})

    @cached_property
    def with_placeholders(self) -> WorkingGraph:
        """The whole model, with placeholder tensors for what the unknown nodes give."""
        model, replaced = walk.copy_of(self._working.model), dict[str, str]()
        types = {name: self._working.element_type(name) for name in self._working.types}
        nodes = []
        for node in self._graph.node:
            if node.name not in self._cut:
                nodes.append(node)
                # Nothing is inferred after an unknown node. Most nodes keep their operand's type.
                for name in (name for name in node.output if not types.get(name)):
                    types[name] = walk.attribute(node, "to") or _first_float(node, types)
                continue
            for name in (name for name in node.output if name and not types.get(name)):
                types[name] = self._type_by_readers(name) or _first_float(node, types)
            made, guessed = placeholders(node, self._working, types)
            self._guessed.update([node.name] if guessed else [])
            replaced |= {new.name: node.name for new in made}
            nodes += made
        walk.set_nodes(model.graph, nodes)
        return self._working.derived(model, replaced)

    @cached_property
    def certain(self) -> set[str]:
        """The nodes whose running and shapes rest on no guessed shape and no invented value."""
        _, working = self.with_placeholders, self._working
        cut = (name for tag in self._cut for name in working.nodes[tag].output)
        invented = working.flow.carrying(cut)
        by_value = {
            top.name
            for top in self._graph.node
            for node in walk.all_nodes([top])
            if top.name not in self._cut and invented.intersection(self._deciding_operands(node))
        }
        return self._working.nodes.keys() - self._downstream(self._guessed | by_value)

    def _deciding_operands(self, node: NodeProto) -> list[str]:
        """Those whose values can make the node fail, or change the shape of its result."""
        if node.op_type in _RUNS_BY_VALUE:
            return walk.reads(node)
        if node.op_type == "Concat":
            return []
        working = self.with_placeholders
        integers = [
            name for name in node.input[1:] if working.element_type(name) not in FLOAT_TYPES
        ]
        return [*flow.shape_operands(node), *integers]

    def _type_by_readers(self, name: str) -> int:
        for reader in self._working.consumers.get(name, []):
            if reader.op_type.startswith(("Gather", "Scatter")) and name in reader.input[1:2]:
                return _T.INT64
        return 0

    def _is_later(self, tensor: str) -> bool:
        producer = self._working.producers.get(tensor)
        return producer is not None and producer.name in self.later

    def _downstream(self, tags: Collection[str]) -> set[str]:
        found, made = set[str](), set[str]()
        for node in self._graph.node:
            if node.name in tags or made.intersection(walk.reads(node)):
                found.update(inner.name for inner in walk.all_nodes([node]))
                made.update(filter(None, node.output))
        return found

    def _masks(self) -> set[str]:
        """Tensors that hold a mask's huge negative value, which FP16 clamps and does no harm by."""
        working = self._working
        masks = {name for name in working.constants if _is_mask_value(working, name)}
        for node in self._graph.node:
            fill = walk.attribute(node, "value") if node.op_type == "ConstantOfShape" else None
            fills = fill is not None and (onnx.numpy_helper.to_array(fill) <= -FP16_MAX).any()
            if fills or (node.op_type not in _ENDS_A_MASK and masks.intersection(walk.reads(node))):
                masks.update(node.output)
        return masks

    def _spec(self, name: str) -> TensorSpec:
        """Of its shape, it declares only the axes that it shares with an input."""
        tensor = self._working.types[name].tensor_type
        named = {d.dim_param for v in self._graph.input for d in v.type.tensor_type.shape.dim}
        dims = [d.dim_param if d.dim_param in named - {""} else None for d in tensor.shape.dim]
        return TensorSpec(
            name=name,
            dtype=helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
            dims=[*dims] if tensor.HasField("shape") else None,
        )


def without_kernel(working: WorkingGraph, error: str) -> set[str]:
    """The node that ONNX Runtime's error says it cannot run, and those that are like it."""
    if not (found := _NO_KERNEL.search(error)):
        return set()
    operator = next(filter(None, found.groups()))
    nodes = [node for node in working.nodes.values() if node.op_type == operator]
    if not (standard := [node for node in nodes if is_standard(node)]) or standard != nodes:
        return {node.name for node in nodes if not is_standard(node)}
    # A standard operator lacks a kernel only for some types.
    types = {node.name: list(map(working.element_type, node.input)) for node in nodes}
    named = [types[tag] for tag in working.tags_in(error) if tag in types]
    return {tag for tag in types if types[tag] in named}


def _first_float(node: NodeProto, types: dict[str, int]) -> int:
    return next((types[n] for n in node.input if types.get(n) in FLOAT_TYPES), _T.FLOAT)


def _is_mask_value(working: WorkingGraph, name: str) -> bool:
    if working.element_type(name) not in FLOAT_TYPES:
        return False
    return bool(np.asarray(working.value(name)).min(initial=0) <= -FP16_MAX)
