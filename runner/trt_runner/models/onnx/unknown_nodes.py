"""The parts of a model that the CPU can run, where it has no kernel for some nodes."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import FP16_MAX
from trt_runner.models.onnx import flow, walk
from trt_runner.models.onnx.emitter import Emitter
from trt_runner.models.onnx.walk import FLOAT_TYPES
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard

_T = TensorProto
_NO_KERNEL = re.compile(
    r":([^\s:]+)\(-?\d+\) is not a registered function|No Op registered for (\S+) "
    r"|Could not find an implementation for ([^\s(]+)\("
)
_COMPARABLE = (*FLOAT_TYPES, _T.INT32, _T.INT64, _T.BOOL)
_RUNS_BY_VALUE = ("NonZero", "NonMaxSuppression", "Compress", "Unique", "If", "Loop", "RoiAlign")
_ENDS_A_MASK = ("Softmax", "Sigmoid", "Exp", "Clip", "Max", "Attention", "Shape")


_Axis = int | tuple[str, int]
"""A size, or the axis of another tensor that has it."""
_DYNAMIC_SLICE = 10
"""The first opset in which a Slice takes its ends from a tensor."""
_NOISE = np.random.default_rng(0).uniform(0.05, 1, 1009)
"""Positive, so that a root or a logarithm is a number. No row's length is likely to share a
factor with that prime."""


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
        return list(filter(self._is_later, self._working.outputs))

    @property
    def has_nodes_after(self) -> bool:
        return any(node.name in self.later - self._cut for node in self._graph.node)

    @cached_property
    def boundary(self) -> list[TensorSpec]:
        """The last tensors that are computed from the inputs without an unknown node."""
        working, graph = self._working, self._graph
        carrying = working.flow.data
        pending = [n for node in graph.node if node.name in self.later for n in walk.reads(node)]
        seen, found, masks = set(working.outputs), [], self._masks()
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
        """Returns all that needs no unknown node, with ``boundary`` as further outputs."""
        model = walk.copy_of(self._working.model)
        model.graph.ClearField("output")
        model.graph.output.extend(v for v in self._graph.output if v.name not in self.lost_outputs)
        for name in (spec.name for spec in self.boundary):
            kind = self._working.element_type(name)
            model.graph.output.append(helper.make_tensor_value_info(name, kind, None))
        walk.prune(model.graph)
        return self._working.derived(model)

    @cached_property
    def with_placeholders(self) -> WorkingGraph:
        """The whole model, with placeholder tensors for what the unknown nodes give."""
        model = walk.copy_of(self._working.model)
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
            made, guessed = _placeholders(node, self._working, types)
            self._guessed.update([node.name] if guessed else [])
            nodes += made
        walk.set_nodes(model.graph, nodes)
        return self._working.derived(model)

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
        """Returns the operands whose values can make a node fail, or change its result's shape."""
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
        """Returns the tensors that hold a mask's huge negative value, which FP16 may clamp."""
        working = self._working
        masks = {name for name in working.constants if _is_mask_value(working, name)}
        for node in self._graph.node:
            fill = walk.attribute(node, "value") if node.op_type == "ConstantOfShape" else None
            fills = fill is not None and (onnx.numpy_helper.to_array(fill) <= -FP16_MAX).any()
            if fills or (node.op_type not in _ENDS_A_MASK and masks.intersection(walk.reads(node))):
                masks.update(node.output)
        return masks

    def _spec(self, name: str) -> TensorSpec:
        """Returns a tensor's spec, which declares only the axes that it shares with an input."""
        working, dims = self._working, self._working.dims(name)
        return TensorSpec(
            name=name,
            dtype=helper.tensor_dtype_to_np_dtype(working.element_type(name)).name,
            dims=dims and [dim if dim in working.input_axes else None for dim in dims],
        )


def without_kernel(working: WorkingGraph, error: str) -> set[str]:
    """Returns the node that ONNX Runtime's error says it cannot run, and those like it."""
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


def _placeholders(
    node: NodeProto, working: WorkingGraph, types: Mapping[str, int]
) -> tuple[list[NodeProto], bool]:
    """Returns nodes that invent an unknown node's outputs, and whether any shape is a guess.

    Integers are zero, which is a valid index.
    """
    emit = Emitter(f"{node.name}placeholder", walk.opset(working.model))
    operands = [name for name in walk.reads(node) if name not in working.constants]
    first = next(iter(operands or walk.reads(node)), None)
    documented, guessed = _documented(node), False
    returned = {v.name for graph in walk.all_graphs(working.model.graph) for v in graph.output}
    for index, name in enumerate(node.output):
        if not (name and (name in working.consumers or name in returned)):
            continue
        if index < len(documented):
            kind, axes = documented[index]
            shape = _shape(emit, axes)
        else:
            declared, certain = _declared(name, node, first, working)
            kind, guessed = types[name], guessed or not certain
            same = declared is None and first is not None
            shape = emit("Shape", str(first)) if same else _shape(emit, declared or [])
        values = _noise(emit, shape) if kind in FLOAT_TYPES else emit("ConstantOfShape", shape)
        if first:
            # A zero that depends on the operand, so that later nodes count as computing on data.
            total = emit("ReduceSum", emit.as_float(first), keepdims=0)
            zero = emit("Mul", emit.as_float(emit("IsNaN", total)), emit.floats(0))
            values = emit("Add", values, zero)
        declared_type = working.element_type(name)
        emit("Cast", values, output=name, to=declared_type or kind)
    return emit.nodes, guessed


def _documented(node: NodeProto) -> Sequence[tuple[int, list[_Axis]]]:
    """Returns the types and shapes that NVIDIA's documentation gives for a plugin's outputs."""
    most = walk.attribute(node, "max_output_boxes")
    if node.op_type != "EfficientNMS_TRT" or not isinstance(most, int) or not node.input:
        return []
    batch, integer, real = (node.input[0], 0), TensorProto.INT32, TensorProto.FLOAT
    return [
        (integer, [batch, 1]),
        (real, [batch, most, 4]),
        (real, [batch, most]),
        (integer, [batch, most]),
    ]


def _declared(
    name: str, node: NodeProto, first: str | None, working: WorkingGraph
) -> tuple[list[_Axis] | None, bool]:
    """Returns a tensor's declared shape with gaps filled from ``first``, and if it is certain.

    An exporter often declares the sizes that it traced. So a shape is certain only if it names
    every dynamic axis of the inputs that the node depends on.
    """
    if (dims := working.dims(name)) is None:
        return None, False
    sources = working.flow.upstream(walk.reads(node))
    dynamic = [
        (dim, tensor, axis)
        for tensor, own in working.inputs.items()
        for axis, dim in enumerate(own)
        if not _fixed(dim)
    ]
    named = {dim: (tensor, axis) for dim, tensor, axis in dynamic if dim}
    reaching = {dim for dim, tensor, _ in dynamic if tensor in sources}
    certain = all(_fixed(dim) or dim in named for dim in dims) and reaching <= {*filter(None, dims)}
    beside = working.dims(first) if first else []

    def size(axis: int, dim: int | str | None) -> _Axis:
        if dim in named:
            return named[dim]
        alike = beside is not None and len(beside) == len(dims)
        traced = not certain and beside and alike and not _fixed(beside[axis])
        if _fixed(dim) and not traced:
            return _fixed(dim)
        return (first, axis) if first and (beside is None or axis < len(beside)) else 1

    return [size(axis, dim) for axis, dim in enumerate(dims)], certain


def _fixed(dim: int | str | None) -> int:
    return dim if isinstance(dim, int) else 0


def _shape(emit: Emitter, axes: Sequence[_Axis]) -> str:
    sizes = [
        emit.integers([axis])
        if isinstance(axis, int)
        else emit("Gather", emit("Shape", axis[0]), emit.integers([axis[1]]))
        for axis in axes
    ]
    return emit("Concat", *sizes, axis=0) if sizes else emit.integers([])


def _noise(emit: Emitter, shape: str) -> str:
    if emit.opset < _DYNAMIC_SLICE:
        return emit("Add", emit("ConstantOfShape", shape), emit.floats(_NOISE.mean()))
    return emit.repeated(_NOISE, shape)
