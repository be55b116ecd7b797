"""Works out which precisions a file itself computes in."""

import re
from collections import Counter

from onnx import NodeProto, TensorProto

from trt_ci.vocabulary import PRECISIONS, Precision
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.nvidia_operators import named_type
from trt_runner.models.onnx.retype import ELEMENT_TYPES
from trt_runner.models.onnx.walk import FLOAT_TYPES
from trt_runner.models.onnx.working_graph import WorkingGraph

_CONVERTS = re.compile(r"\w*(Quantize|Dequantize)Linear|TRT_\w+Quantize|Cast|CastLike|Identity")
_QUANTIZED = re.compile(r"QuantizeLinear|DequantizeLinear|^QLinear|Integer$|MatMulNBits")
_LAYER = re.compile(r"Conv|Gemm|MatMul|LSTM|GRU|RNN")
_PASSES_ON = ("Cast", "Identity", "Reshape", "Transpose")
_NAMES: dict[int, Precision] = {
    TensorProto.FLOAT8E4M3FN: "fp8",
    TensorProto.FLOAT8E5M2: "fp8",
    TensorProto.INT4: "int4",
    TensorProto.UINT4: "int4",
    TensorProto.FLOAT4E2M1: "fp4",
}


def precisions_of(working: WorkingGraph) -> tuple[Precision, list[Precision]]:
    """Returns the file's precision as a whole, and the other reduced ones that nodes have."""
    carrying = working.flow.data
    nodes = [
        node
        for node in working.nodes.values()
        if carrying.intersection(node.output) and not _CONVERTS.fullmatch(node.op_type)
        if _QUANTIZED.search(node.op_type) or _types(node, working).intersection(FLOAT_TYPES)
    ]
    layers = [node for node in nodes if _LAYER.search(node.op_type)]
    whole: dict[Precision, bool] = {}
    if any(_QUANTIZED.search(node.op_type) for node in working.nodes.values()):
        # Quantizers leave most nodes alone, and most products of two activations.
        weighted = [n for n in layers if not carrying.issuperset(filter(None, n.input))]
        counted = weighted or layers or nodes
        quantized = sum(_is_quantized(node, working) for node in counted)
        whole[_quantized_as(working)] = not counted or 2 * quantized > len(counted)
    for precision, element_type in ELEMENT_TYPES.items():
        if reduced := {node.name for node in nodes if element_type in _types(node, working)}:
            whole[precision] = _is_most(reduced, nodes, layers)
        elif any(_rounds_to(element_type, node, working) for node in working.nodes.values()):
            whole[precision] = False
    own: Precision = next((precision for precision in whole if whole[precision]), "fp32")
    return own, [precision for precision in whole if precision != own]


def _quantized_as(working: WorkingGraph) -> Precision:
    """Returns the type that most quantized tensors have. Of two as common, it is the coarser."""
    found = Counter[Precision]()
    for node in working.nodes.values():
        if node.op_type == "MatMulNBits":
            found["int4" if walk.attribute(node, "bits", 4) == 4 else "int8"] += 1
        elif node.op_type.endswith("DequantizeLinear") and node.input:
            kind = named_type(node) or working.element_type(node.input[0])
            found[_NAMES.get(kind, "int8")] += 1
    # NVFP4 keeps each tensor's scales in FP8, and four-bit weights meet wider activations.
    return max(found, key=lambda name: (found[name], PRECISIONS.index(name)), default="int8")


def _types(node: NodeProto, working: WorkingGraph) -> set[int]:
    return {working.element_type(name) for name in node.output} - {TensorProto.UNDEFINED}


def _rounds_to(element_type: int, node: NodeProto, working: WorkingGraph) -> bool:
    """Whether it is a Cast that can lose something, even if no node computes in its type."""
    if node.op_type not in ("Cast", "CastLike") or element_type not in _types(node, working):
        return False
    exact = (element_type, TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8)
    source = node.input[0]
    return source not in working.constants and working.element_type(source) not in exact


def _is_most(reduced: set[str], nodes: list[NodeProto], layers: list[NodeProto]) -> bool:
    if not layers or len(reduced) == 1:
        return 2 * len(reduced) > len(nodes)
    # A converted model keeps its norms and softmaxes in FP32, and those are many small nodes.
    most_layers = 2 * sum(layer.name in reduced for layer in layers) > len(layers)
    return most_layers and 3 * len(reduced) > len(nodes)


def _is_quantized(node: NodeProto, working: WorkingGraph) -> bool:
    def is_dequantized(name: str) -> bool:
        while (source := working.producers.get(name)) and source.op_type in _PASSES_ON:
            name = source.input[0]
        return source is not None and source.op_type.endswith("DequantizeLinear")

    return bool(_QUANTIZED.search(node.op_type)) or any(map(is_dequantized, node.input))
