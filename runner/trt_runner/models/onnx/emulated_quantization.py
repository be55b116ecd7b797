"""NVIDIA's quantization operators and FP4 as FP32 arithmetic, since ONNX Runtime lacks them.

A quantized tensor becomes an FP32 tensor of the same values.
"""

import math
import zlib

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter, rewritten
from trt_runner.models.onnx.nvidia_operators import is_nvidia, named_type
from trt_runner.models.onnx.weights import point_to
from trt_runner.models.onnx.working_graph import WorkingGraph

_T = TensorProto
_FLOAT_GRIDS: dict[int, tuple[int, int, float]] = {
    _T.FLOAT8E4M3FN: (3, -6, 448.0),
    _T.FLOAT4E2M1: (1, 0, 6.0),
}
"""The bits of the mantissa, the exponent of the smallest normal value, and the largest value."""
_NARROW = (*_FLOAT_GRIDS, _T.INT4)
_E8M0_BIAS = 127


def emulated(model: ModelProto, working: WorkingGraph) -> ModelProto:
    """Returns ``model``, which is ``working``'s at any precision, with those nodes replaced."""
    nodes = working.nodes.values()
    if not any(is_nvidia(n) or _quantized_type(n, working) == _T.FLOAT4E2M1 for n in nodes):
        return model

    def emulate(node: NodeProto, emit: Emitter) -> None:
        # The operators of one model share tensors, so all of these types change together.
        if is_nvidia(node) or _quantized_type(node, working) in _NARROW:
            _Emulation(node, working, emit).write()

    model = rewritten(model, "emulated", emulate)
    replaced = {name for node in nodes if is_nvidia(node) for name in node.output}
    for graph in walk.all_graphs(model.graph):
        walk.set_field(graph, "value_info", [v for v in graph.value_info if v.name not in replaced])
    return model


def _quantized_type(node: NodeProto, working: WorkingGraph) -> int:
    ends = {"QuantizeLinear": node.output, "DequantizeLinear": node.input}.get(node.op_type)
    return working.element_type(ends[0]) if ends else 0


class _Emulation:
    def __init__(self, node: NodeProto, working: WorkingGraph, emit: Emitter) -> None:
        self._node, self._working, self._emit = node, working, emit
        dynamic = "Dynamic" in node.op_type or "MX" in node.op_type
        usual_axis = -1 if dynamic else 0 if named_type(node) else 1
        self._axis: int = walk.attribute(node, "axis", usual_axis)
        usual_block = 0 if not dynamic else 32 if "MX" in node.op_type else 16
        self._block: int = walk.attribute(node, "block_size", usual_block)

    def write(self) -> None:
        node, emit = self._node, self._emit
        values = self._read(node.input[0])
        if "Dequantize" in node.op_type:
            scales = self._read(node.input[1])
            if "MX" in node.op_type and self._working.element_type(node.input[1]) == _T.UINT8:
                scales = emit("Pow", emit.floats(2), emit("Sub", scales, emit.floats(_E8M0_BIAS)))
            product = emit("Mul", values, self._spread(scales, values))
            wanted = self._working.element_type(node.output[0]) or _T.FLOAT
            emit("Cast", product, output=node.output[0], to=wanted)
            return
        scales = (
            self._own_scales(values) if "Dynamic" in node.op_type else self._read(node.input[1])
        )
        kind = named_type(node) or _quantized_type(node, self._working)
        rounded = self._rounded(emit("Div", values, self._spread(scales, values)), kind)
        emit("Identity", rounded, output=node.output[0])

    def _read(self, name: str) -> str:
        """Emits an operand in FP32. Older opsets cannot cast a narrow constant, so this does."""
        working, emit = self._working, self._emit
        kind = working.element_type(name)
        if name not in working.constants or kind not in (*_NARROW, _T.FLOAT8E8M0):
            return emit.as_float(name)
        wide = _T.FLOAT16 if kind in _NARROW else _T.FLOAT
        # In a file, since a model's weights may not fit in one protobuf once they are widened.
        file = working.folder / f"widened-{len(name)}-{zlib.crc32(name.encode())}-{self._node.name}"
        if not file.exists():
            values = np.asarray(working.value(name))
            values.astype(helper.tensor_dtype_to_np_dtype(wide)).tofile(file)
        point_to(tensor := _T(data_type=wide, dims=working.constants[name].dims), file.name, 0)
        return emit.as_float(emit("Constant", value=tensor))

    def _spread(self, scales: str, values: str) -> str:
        """Emits the scales of a tensor, its channels or its blocks, in a shape that broadcasts."""
        emit, axis, constants = self._emit, self._axis, self._working.constants
        given = None if "Dynamic" in self._node.op_type else constants.get(self._node.input[1])
        if given is not None and math.prod(given.dims) == 1:
            return emit("Reshape", scales, emit.integers([]))
        shape = emit("Shape", values)
        if self._block or (given is not None and len(given.dims) > 1):
            length = emit("Gather", shape, emit.integers(axis))
            blocks = emit("Gather", emit("Shape", scales), emit.integers(axis))
            block = emit.integers(self._block) if self._block else emit("Div", length, blocks)
            places = emit("Range", emit.integers(0), length, emit.integers(1))
            return emit("Gather", scales, emit("Div", places, block), axis=axis)
        later = emit.cut(emit.cut(shape, axis), 1)
        ones = emit("Add", emit("Mul", later, emit.integers(0)), emit.integers(1))
        return emit("Reshape", scales, emit("Concat", emit.integers([-1]), ones, axis=0))

    def _own_scales(self, values: str) -> str:
        """Emits each block's scale, from its peak. The node's second output stores it."""
        node, emit, axis = self._node, self._emit, self._axis
        shape, block = emit("Shape", values), emit.integers([self._block])
        rest = emit.cut(shape, axis)
        blocks = emit("Div", emit.cut(rest, 0, 1), block)
        split = emit("Concat", emit.cut(shape, 0, axis), blocks, block, emit.cut(rest, 1), axis=0)
        peaks = emit.largest(emit("Abs", emit("Reshape", values, split)), axis + (axis >= 0))
        scales = emit("Div", peaks, emit.floats(_FLOAT_GRIDS[named_type(node)][2]))
        if "MX" in node.op_type:
            exponent = emit("Max", emit("Ceil", self._log2(scales)), emit.floats(1 - _E8M0_BIAS))
            biased = emit("Add", exponent, emit.floats(_E8M0_BIAS))
            emit("Cast", biased, output=node.output[1], to=_T.UINT8)
            return emit("Pow", emit.floats(2), exponent)
        overall = self._read(node.input[1])
        stored = self._rounded(emit("Div", scales, overall), _T.FLOAT8E4M3FN)
        emit("Identity", stored, output=node.output[1])
        # A block of zeros has a scale of zero.
        return emit("Max", emit("Mul", stored, overall), emit.floats(np.finfo(np.float32).tiny))

    def _log2(self, values: str) -> str:
        return self._emit("Div", self._emit("Log", values), self._emit.floats(math.log(2)))

    def _rounded(self, values: str, kind: int) -> str:
        """Emits a rounding to the type's nearest value, with ties to even, saturating."""
        emit = self._emit
        if kind not in _FLOAT_GRIDS:
            return emit("Round", emit("Clip", values, emit.floats(-8), emit.floats(7)))
        mantissa, lowest, largest = _FLOAT_GRIDS[kind]
        values = emit("Clip", values, emit.floats(-largest), emit.floats(largest))
        exponent = emit("Max", emit("Floor", self._log2(emit("Abs", values))), emit.floats(lowest))
        step = emit("Pow", emit.floats(2), emit("Sub", exponent, emit.floats(mantissa)))
        return emit("Mul", emit("Round", emit("Div", values, step)), step)
