"""What NVIDIA's quantization operators take and give. Model Optimizer writes them for TensorRT."""

import re

from onnx import ModelProto, NodeProto, TensorProto

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter, rewritten

_T = TensorProto
_OPERATOR = re.compile(
    r"TRT_(FP8|INT4)(Quantize|Dequantize)Linear|TRT_(FP4|MXFP8)DynamicQuantize"
    r"|TRT_MXFP8DequantizeLinear"
)
_FORMATS = {"FP8": _T.FLOAT8E4M3FN, "INT4": _T.INT4, "FP4": _T.FLOAT4E2M1}


def is_nvidia(node: NodeProto) -> bool:
    """Whether it is one of them. TensorRT goes by an operator's name, whatever its domain."""
    in_own_domain = node.domain == "trt" and node.op_type == "DequantizeLinear"
    return in_own_domain or bool(_OPERATOR.fullmatch(node.op_type))


def named_type(node: NodeProto) -> int:
    """Returns the quantized type in the operator's name, or zero."""
    return next((kind for name, kind in _FORMATS.items() if name in node.op_type), 0)


def for_inference(model: ModelProto) -> ModelProto:
    """Returns it with standard nodes of the same types and shapes. It is not fit to run."""
    has_any = any(map(is_nvidia, walk.all_nodes(model.graph.node)))
    return rewritten(model, "typed", _type_alike) if has_any else model


def _type_alike(node: NodeProto, emit: Emitter) -> None:
    if not (is_nvidia(node) and node.input and node.output):
        return
    source, result = node.input[0], node.output[0]
    wanted = walk.attribute(node, "output_dtype", _T.FLOAT if "MX" in node.op_type else 0)
    if "Dequantize" not in node.op_type:
        emit("Cast", source, output=result, to=named_type(node))
        scale_type = _T.UINT8 if "MX" in node.op_type else _T.FLOAT8E4M3FN
        for name in node.output[1:]:
            # The shape of the scales is left open.
            emit("Cast", f"{name}_trtbot_open", output=name, to=scale_type)
    elif wanted or len(node.input) < 2:
        emit("Cast", source, output=result, to=wanted or _T.FLOAT)
    else:
        # A sum has the type of its first operand and, that being a scalar, the shape of the second.
        emit("Add", emit("ReduceMax", node.input[1], keepdims=0), source, output=result)
