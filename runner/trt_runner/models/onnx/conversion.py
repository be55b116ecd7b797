"""Converts an FP32 model to FP16, BF16 or INT8, with the same interface and tensor names."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, version_converter

from trt_ci.vocabulary import Precision
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.onnx import flow, scopes, walk
from trt_runner.models.onnx.large_constants import LARGEST, exceeds
from trt_runner.models.onnx.network import OnnxNetwork
from trt_runner.models.onnx.retype import ELEMENT_TYPES, Retyping
from trt_runner.models.onnx.working_graph import WorkingGraph, infer_types

_FIRST_OPSET = 10
"""The first with Q/DQ."""
_MODERN_OPSET = 13
"""The first with BF16, and with a quantization scale for each channel."""


def _upgraded(working: WorkingGraph) -> OnnxNetwork:
    """Returns it in opset 13 at least, unless ONNX's converter lacks an operator's adapter."""
    if walk.opset(working.model) >= _MODERN_OPSET:
        return OnnxNetwork.of(working)
    try:
        converted = version_converter.convert_version(working.model, _MODERN_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return OnnxNetwork.of(working)
    # Only the nodes are taken, since the converter also rewrites the interface's shapes.
    model = walk.copy_of(working.model)
    walk.set_nodes(model.graph, converted.graph.node)
    added = [t for t in converted.graph.initializer if t.name not in working.constants]
    model.graph.initializer.extend(added)
    walk.set_field(model, "opset_import", converted.opset_import)
    # It gives the tensors that it adds the same names in each branch.
    scopes.make_names_unique(model.graph)
    types = {name: kind.tensor_type.elem_type for name, kind in infer_types(model).items()}
    return OnnxNetwork(working, model, types)


def at_precision(working: WorkingGraph, precision: Precision, keep: set[str]) -> OnnxNetwork:
    """Returns it in FP16 or BF16, except the ``keep`` tags and all that only computes shapes."""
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
        return LARGEST[precision] if name not in carrying and beyond else None

    source = _upgraded(working) if precision == "bf16" else OnnxNetwork.of(working)
    return source.retyped(Retyping(TensorProto.FLOAT, ELEMENT_TYPES[precision], chosen, bound))


def layers(working: WorkingGraph, keep: set[str]) -> list[NodeProto]:
    """Returns the nodes with FP32 weights that INT8 quantizes."""
    return [
        node
        for node in working.model.graph.node
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
        and node.name not in keep
        and node.input[1] in working.constants
        and working.constants[node.input[1]].data_type == TensorProto.FLOAT
    ]


def quantized(working: WorkingGraph, keep: set[str], peaks: Mapping[str, float]) -> OnnxNetwork:
    """Returns it in INT8 as TensorRT wants it: symmetric Q/DQ before each layer, and float biases.

    ``peaks`` holds the largest magnitude that calibration saw in each layer's input.
    """
    chosen = {node.name for node in layers(working, keep)}
    if not chosen:
        raise NotRunError("the model has no Conv, Gemm or MatMul with FP32 weights to quantize")
    source = _upgraded(working)
    model = walk.copy_of(source.model)
    if walk.opset(model) < _FIRST_OPSET:
        raise NotRunError(f"opset {walk.opset(model)} has no quantization; export with 13 or later")
    per_channel = walk.opset(model) >= _MODERN_OPSET
    nodes = []
    for node in model.graph.node:
        if node.name in chosen and (weights := working.value(node.input[1])) is not None:
            axis = _channel_axis(node, weights.ndim) if per_channel else None
            others = tuple(index for index in range(weights.ndim) if index != axis)
            nodes += _pair(model, node, 0, np.array(peaks[node.input[0]]), None)
            nodes += _pair(model, node, 1, np.abs(weights).max(axis=others), axis)
        nodes.append(node)
    walk.set_nodes(model.graph, nodes)
    return OnnxNetwork(working, model, source.types)


def _channel_axis(node: NodeProto, rank: int) -> int | None:
    if node.op_type == "Gemm":
        return 0 if walk.attribute(node, "transB", 0) else 1
    if node.op_type == "MatMul":
        return 1 if rank == 2 else None
    return 1 if node.op_type == "ConvTranspose" else 0


def _pair(
    model: ModelProto, node: NodeProto, operand: int, peak: np.ndarray, axis: int | None
) -> list[NodeProto]:
    """Returns a Q/DQ pair for one layer's operand alone, so that TensorRT can fuse it."""
    prefix = f"{node.name}operand{operand}"
    scale = np.where(np.isfinite(peak) & (peak > 0), peak / 127, 1).astype(np.float32)
    terms = [f"{prefix}_scale", f"{prefix}_zero"]
    model.graph.initializer.append(numpy_helper.from_array(scale, terms[0]))
    model.graph.initializer.append(numpy_helper.from_array(np.zeros_like(scale, np.int8), terms[1]))
    source, node.input[operand] = node.input[operand], f"{prefix}_dq"
    return [
        helper.make_node(
            "QuantizeLinear", [source, *terms], [f"{prefix}_q"], f"{prefix}_q", axis=axis
        ),
        helper.make_node(
            "DequantizeLinear", [f"{prefix}_q", *terms], [f"{prefix}_dq"], f"{prefix}_dq", axis=axis
        ),
    ]
