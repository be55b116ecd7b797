"""Nodes that give a tensor of invented values in the place of an unknown node's output."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, TensorShapeProto

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter
from trt_runner.models.onnx.expose import FLOAT_TYPES
from trt_runner.models.onnx.working_graph import WorkingGraph

_Axis = int | tuple[str, int]
"""A size, or the axis of another tensor that has it."""
_DYNAMIC_SLICE = 10
"""The first opset in which a Slice takes its ends from a tensor."""
_NOISE = np.random.default_rng(0).uniform(0.05, 1, 1009)
"""Positive, so that a root or a logarithm is a number. No row's length is likely to share a
factor with that prime."""


def placeholders(
    node: NodeProto, working: WorkingGraph, types: Mapping[str, int]
) -> tuple[list[NodeProto], bool]:
    """The nodes, and whether any shape is a guess. Integers are zero, which is a valid index."""
    emit = Emitter(f"{node.name}placeholder", walk.opset(working.model))
    operands = [name for name in walk.reads(node) if name not in working.constants]
    first = next(iter(operands or walk.reads(node)), None)
    documented, guessed = _documented(node), False
    for index, name in enumerate(node.output):
        if not (name and (name in working.consumers or _is_output(name, working))):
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


def _is_output(name: str, working: WorkingGraph) -> bool:
    graphs = walk.all_graphs(working.model.graph)
    return any(value.name == name for graph in graphs for value in graph.output)


def _documented(node: NodeProto) -> Sequence[tuple[int, list[_Axis]]]:
    """The types and shapes that NVIDIA's documentation gives for a plugin's outputs."""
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
    """The file's shape for a tensor with the gaps filled from ``first``, and whether it had none.

    An exporter often declares the sizes that it traced. So a shape is certain only if it names
    every dynamic axis of the inputs that the node depends on.
    """
    if (dims := _dims(name, working)) is None:
        return None, False
    inputs, sources = working.model.graph.input, working.flow.upstream(walk.reads(node))
    dynamic = [
        (dim.dim_param, value.name, axis)
        for value in inputs
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if dim.dim_value <= 0
    ]
    named = {param: (tensor, axis) for param, tensor, axis in dynamic if param}
    reaching = {param for param, tensor, _ in dynamic if tensor in sources}
    whole = all(dim.dim_value > 0 or dim.dim_param in named for dim in dims)
    certain = whole and reaching <= {dim.dim_param for dim in dims} - {""}
    beside = _dims(first, working) if first else []

    def size(axis: int, dim: TensorShapeProto.Dimension) -> _Axis:
        if dim.dim_param in named:
            return named[dim.dim_param]
        alike = beside is not None and len(beside) == len(dims)
        traced = not certain and beside and alike and not beside[axis].dim_value
        if dim.dim_value > 0 and not traced:
            return dim.dim_value
        return (first, axis) if first and (beside is None or axis < len(beside)) else 1

    return [size(axis, dim) for axis, dim in enumerate(dims)], certain


def _dims(name: str, working: WorkingGraph) -> list[TensorShapeProto.Dimension] | None:
    known = working.types.get(name)
    if known is None or not known.tensor_type.HasField("shape"):
        return None
    return list(known.tensor_type.shape.dim)


def _shape(emit: Emitter, axes: Sequence[_Axis]) -> str:
    sizes = [
        emit.integers([axis])
        if isinstance(axis, int)
        else emit("Gather", emit("Shape", axis[0]), emit.integers([axis[1]]))
        for axis in axes
    ]
    return emit("Concat", *sizes, axis=0) if sizes else emit.integers([])


def _noise(emit: Emitter, shape: str) -> str:
    zeros = emit("ConstantOfShape", shape)
    if emit.opset < _DYNAMIC_SLICE:
        return emit("Add", zeros, emit.floats(_NOISE.mean()))
    size = emit("Reshape", emit("Size", zeros), emit.integers([1]))
    repeats = emit("Add", emit("Div", size, emit.integers([_NOISE.size])), emit.integers([1]))
    flat = emit("Slice", emit("Tile", emit.floats(_NOISE), repeats), emit.integers([0]), size)
    # Reshape copies an axis of size zero from its operand, so that must have the same empty axes.
    ones = emit("Cast", emit("Cast", shape, to=TensorProto.BOOL), to=TensorProto.INT64)
    return emit("Reshape", emit("Expand", flat, emit("Concat", ones, size, axis=0)), shape)
