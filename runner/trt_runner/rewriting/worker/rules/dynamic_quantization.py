"""The operators of ONNX Runtime's ``quantize_dynamic``, with the same arithmetic in floats."""

from typing import Any

import onnx_ir as ir

from trt_runner.rewriting.worker.integers import IN_FLOAT, centered, narrowed
from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_UINT8 = ir.DataType.UINT8


def integer_sums(site: Site, x: Any, x_zero: Any, weights: Any, weights_zero: Any) -> Any:
    """Returns the MatMul or Conv of two integer tensors. FP32 holds sums up to 2²⁴ exactly."""
    if "MatMul" in site.node.op_type:
        return site.op.MatMul(centered(site, x, x_zero, 1), centered(site, weights, weights_zero))
    kernel = centered(site, weights, weights_zero, site.rank(weights) - 1)
    return site.op.Conv(centered(site, x, x_zero), kernel, **site.node.attributes)


def _steps(site: Site, x: Any) -> list[Any]:
    """Returns the UINT8 values of a tensor that is quantized over its own range, as floats.

    Their scale and zero point follow.
    """
    op = site.op
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0.0), op.Max(op.ReduceMax(x, keepdims=0), 0.0)
    scale = op.Where(op.Greater(high, low), op.Div(op.Sub(high, low), 255.0), 1.0)
    zero = op.Round(op.Clip(op.Div(op.Neg(low), scale), 0.0, 255.0))
    return [op.Clip(op.Add(op.Round(op.Div(x, scale)), zero), 0.0, 255.0), scale, zero]


def quantized_product(site: Site, x: Any, weights: Any, weights_scale: Any) -> Any:
    """Returns the MatMul of floats, once quantized, with integers that have no zero point."""
    op, (steps, scale, zero) = site.op, _steps(site, x)
    return op.Mul(op.MatMul(op.Sub(steps, zero), weights), op.Mul(scale, weights_scale))


def _fused(site: Site) -> Outputs:
    op = site.op
    if site.node.op_type == "DynamicQuantizeMatMul":
        x, weights, scale, zero, bias = site.inputs(5)
        y = quantized_product(site, x, centered(site, weights, zero), scale)
    else:
        x, weights, x_scale, scale, x_zero, zero, bias = site.inputs(7)
        y = op.Mul(integer_sums(site, x, x_zero, weights, zero), op.Mul(x_scale, scale))
    return [y if bias is None else op.Add(y, bias)]


def replacement(site: Site) -> Outputs:
    x, weights, x_zero, weights_zero = site.inputs(4)
    if site.node.domain:
        return _fused(site)
    if site.node.op_type == "DynamicQuantizeLinear":
        steps, scale, zero = _steps(site, x)
        return [narrowed(site, steps, _UINT8), scale, narrowed(site, zero, _UINT8)]
    is_output = site.node.outputs[0].is_graph_output()
    require(not is_output, "its integers are an output, and FP32 would round the large ones")
    sums = integer_sums(site, x, x_zero, weights, weights_zero)
    return [site.op.Cast(sums, to=ir.DataType.INT32)]


RULE = Rule(
    id="dynamic-quantization",
    title="Write dynamic quantization in floats",
    operators=[
        "DynamicQuantizeLinear",
        "MatMulInteger",
        "ConvInteger",
        "DynamicQuantizeMatMul",
        "MatMulIntegerToFloat",
    ],
    domains=["", MICROSOFT],
    replacement=replacement,
    caveat=IN_FLOAT,
)
