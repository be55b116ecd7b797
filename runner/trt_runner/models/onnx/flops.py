"""Counts a model's parameters, and the FLOPs of its convolutions and matrix products.

A multiply-add is two FLOPs. Elementwise operators, normalization, pooling and softmax are left out.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from trt_runner.models.flops import Flops, einsum_multiply_adds
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard

Shape = Sequence[int]
_INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL, TensorProto.STRING)
_LIGHT = ("Norm", "Gelu", "Softmax", "RotaryEmbedding", "QuantizeLinear", "DequantizeLinear")
"""Parts of the names of custom operators that hold no matrix product."""


@dataclass(frozen=True)
class Execution:
    """One run of one node, with the shapes of its leading inputs and of its first output."""

    node: NodeProto
    inputs: Sequence[Shape]
    output: Shape


def is_weight(tensor: TensorProto) -> bool:
    return tensor.data_type not in _INDEX_TYPES and math.prod(tensor.dims) > 1


def count_parameters(working: WorkingGraph) -> int:
    """Counts the elements of the float and quantized constants that some node reads."""
    aliases = {n.output[0] for n in working.nodes.values() if n.op_type == "Identity"}
    unpacked = {
        node.input[1]: walk.attribute(node, "K") * walk.attribute(node, "N")
        for node in working.nodes.values()
        if node.op_type == "MatMulNBits"
    }
    return sum(
        unpacked.get(name, math.prod(tensor.dims))
        for name, tensor in working.constants.items()
        if is_weight(tensor) and name in working.consumers and name not in aliases
    )


def counted_nodes(working: WorkingGraph) -> list[NodeProto]:
    return [node for node in working.nodes.values() if node.op_type in _MULTIPLY_ADDS]


def inferred(working: WorkingGraph, inputs: Mapping[str, Shape]) -> Flops:
    """Counts the main graph's nodes whose shapes follow from those of the model's inputs."""
    nodes, runs, missed = counted_nodes(working), [], set()
    shapes = at_one_shape(working, inputs).static_shapes if nodes else {}
    main = {node.name for node in working.model.graph.node}
    for node in nodes:
        names = [name for name in (*node.input, next(filter(None, node.output))) if name]
        if node.name in main and all(name in shapes for name in names):
            *operands, output = (shapes[name] for name in names)
            runs.append(Execution(node, operands, output))
        else:
            missed.add(node.op_type)
    found = total_of(runs, working)
    return Flops(found.by_node, found.uncounted | missed, needs_run=bool(missed))


def total_of(runs: Iterable[Execution], working: WorkingGraph) -> Flops:
    """Counts these runs. There is no formula for the work of a plugin."""
    custom = {node.op_type for node in working.nodes.values() if not is_standard(node)}
    missed = {n for n in custom - _MULTIPLY_ADDS.keys() if not any(part in n for part in _LIGHT)}
    by_node = Counter[str]()
    for run in runs:
        try:
            by_node[run.node.name] += 2 * _MULTIPLY_ADDS[run.node.op_type](run)
        except (IndexError, ValueError, TypeError, ZeroDivisionError):
            # The shapes are not those that the operator's formula is for.
            missed.add(run.node.op_type)
    return Flops(by_node, missed)


def _conv(run: Execution) -> int:
    weights = run.inputs[3 if run.node.op_type == "QLinearConv" else 1]
    return math.prod(run.output) * math.prod(weights[1:])


def _conv_transpose(run: Execution) -> int:
    return math.prod(run.inputs[0]) * math.prod(run.inputs[1][1:])


def _matmul(run: Execution) -> int:
    return math.prod(run.output) * run.inputs[0][-2 if walk.attribute(run.node, "transA") else -1]


def _einsum(run: Execution) -> int:
    return einsum_multiply_adds(walk.attribute(run.node, "equation").decode(), run.inputs)


def _recurrent(run: Execution) -> int:
    steps, weights, recurrence = run.inputs[:3]
    return math.prod(steps[:2]) * (math.prod(weights) + math.prod(recurrence))


def _attention(run: Execution) -> int:
    """Counts the scores, and then their weighted sum. A causal mask saves nothing here."""
    query, key = run.inputs[:2]
    if len(key) == 2:
        # ONNX Runtime's own Attention takes the hidden states, and the weights of Q, K and V.
        return math.prod(query) * key[1] + 2 * math.prod(run.output) * query[1]
    if len(key) not in (3, 4):
        raise ValueError("the keys are packed with the queries")
    # The past keys and values are the last two inputs with four axes.
    caches = [shape for shape in run.inputs[3:] if len(shape) == 4]
    past = caches[-2][2] if len(caches) > 1 else 0
    return (math.prod(query) + math.prod(run.output)) * (key[-2] + past)


_MULTIPLY_ADDS: dict[str, Callable[[Execution], int]] = {
    name: formula
    for formula, names in (
        (_conv, "Conv ConvInteger QLinearConv DeformConv FusedConv"),
        (_conv_transpose, "ConvTranspose"),
        (_matmul, "MatMul Gemm MatMulInteger QLinearMatMul FusedMatMul FusedGemm QGemm"),
        (_matmul, "MatMulNBits MatMulIntegerToFloat DynamicQuantizeMatMul"),
        (_einsum, "Einsum"),
        (_recurrent, "RNN GRU LSTM DynamicQuantizeLSTM"),
        (_attention, "Attention MultiHeadAttention GroupQueryAttention"),
    )
    for name in names.split()
}
