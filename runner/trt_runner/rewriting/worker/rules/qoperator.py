"""The operators of ONNX Runtime's ``QuantFormat.QOperator``, with the same arithmetic in floats.

As Q/DQ they would round differently, and TensorRT would still reject their usual zero points.
"""

from typing import Any

import numpy as np

from trt_runner.rewriting.worker.integers import IN_FLOAT, centered, floats, per_channel, rounded
from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.rules.dynamic_quantization import integer_sums
from trt_runner.rewriting.worker.site import Site, require

_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")
_OTHERS = (
    "Add",
    "Mul",
    "Concat",
    "Sigmoid",
    "LeakyRelu",
    "AveragePool",
    "GlobalAveragePool",
    "Softmax",
)


def _requantized(site: Site, steps: Any, zero: Any) -> Outputs:
    dtype = site.dtype(site.inputs(1)[0] if zero is None else zero)
    offset = np.float32(0) if zero is None else per_channel(site, zero, 0)
    return [rounded(site, steps, offset, dtype)]


def _product(site: Site) -> Outputs:
    op, (x, x_scale, x_zero, w, w_scale, w_zero, *rest) = site.op, site.inputs(9)
    trailing = site.rank(w) - 2 if site.node.op_type == "QLinearConv" else 0
    if site.node.op_type == "QGemm":
        (bias, y_scale, y_zero), swapped = rest, site.attribute("transB", 0)
        operands = centered(site, x, x_zero), centered(site, w, w_zero, swapped)
        sums = op.Gemm(*operands, transA=site.attribute("transA", 0), transB=swapped)
        x_scale = op.Mul(x_scale, site.attribute("alpha", 1.0))
    else:
        (y_scale, y_zero, bias), sums = rest, integer_sums(site, x, x_zero, w, w_zero)
    if bias is not None:
        sums = op.Add(sums, per_channel(site, bias, trailing) if trailing else floats(site, bias))
    factor = op.Mul(x_scale, per_channel(site, w_scale, trailing))
    if y_scale is None:
        return [op.Mul(sums, factor)]
    return _requantized(site, op.Mul(sums, op.Div(factor, y_scale)), y_zero)


def replacement(site: Site) -> Outputs:
    op, name = site.op, site.node.op_type.removeprefix("QLinear")
    if site.node.op_type in _PRODUCTS:
        return _product(site)
    attributes = dict(site.node.attributes)
    require(not site.attribute("channels_last"), "its channels come last")
    attributes.pop("channels_last", None)
    attributes.pop("opset", None)
    if name == "Concat":
        y_scale, y_zero, *given = site.inputs(len(site.node.inputs))
    else:
        *given, y_scale, y_zero = site.inputs(8 if name in ("Add", "Mul") else 5)
    triples = zip(given[::3], given[1::3], given[2::3], strict=True)
    operands = [op.Mul(centered(site, x, zero), scale) for x, scale, zero in triples]
    return _requantized(site, op.Div(op.op(name, *operands, **attributes), y_scale), y_zero)


RULE = Rule(
    id="qoperator",
    title="Write QOperator quantization in floats",
    operators=[*_PRODUCTS, *(f"QLinear{name}" for name in _OTHERS)],
    domains=["", MICROSOFT],
    replacement=replacement,
    caveat=IN_FLOAT,
)
