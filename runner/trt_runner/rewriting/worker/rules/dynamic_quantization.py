"""The operators of ONNX Runtime's ``quantize_dynamic``, with the same arithmetic in floats."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.integers import IN_FLOAT, centered, narrowed, rounded
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_UINT8 = ir.DataType.UINT8


def integer_sums(site: Site, x: Any, x_zero: Any, weights: Any, weights_zero: Any) -> Any:
    """Returns the MatMul or Conv of two integer tensors. FP32 holds sums up to 2²⁴ exactly."""
    if "MatMul" in site.node.op_type:
        return site.op.MatMul(centered(site, x, x_zero, 1), centered(site, weights, weights_zero))
    kernel = centered(site, weights, weights_zero, site.rank(weights) - 1)
    return site.op.Conv(centered(site, x, x_zero), kernel, **site.node.attributes)


def _quantize(site: Site, x: Any) -> Outputs:
    op = site.op
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0.0), op.Max(op.ReduceMax(x, keepdims=0), 0.0)
    scale = op.Where(op.Greater(high, low), op.Div(op.Sub(high, low), 255.0), 1.0)
    zero = op.Round(op.Clip(op.Div(op.Neg(low), scale), np.float32(0), np.float32(255)))
    return [rounded(site, op.Div(x, scale), zero, _UINT8), scale, narrowed(site, zero, _UINT8)]


def replacement(site: Site) -> Outputs:
    x, weights, x_zero, weights_zero = site.inputs(4)
    if site.node.op_type == "DynamicQuantizeLinear":
        return _quantize(site, x)
    is_output = site.node.outputs[0].is_graph_output()
    require(not is_output, "its integers are an output, and FP32 would round the large ones")
    sums = integer_sums(site, x, x_zero, weights, weights_zero)
    return [site.op.Cast(sums, to=ir.DataType.INT32)]


RULE = Rule(
    id="dynamic-quantization",
    title="Write dynamic quantization in floats",
    operators=["DynamicQuantizeLinear", "MatMulInteger", "ConvInteger"],
    replacement=replacement,
    caveat=IN_FLOAT,
)
