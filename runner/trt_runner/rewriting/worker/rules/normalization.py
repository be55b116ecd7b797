"""LayerNormalization and its forms without a mean, written out in simpler operators."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site

_FIRST_OPSET = 17
_OPERATORS = ("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization")


def normalized(site: Site, x: Any, axes: list[int], epsilon: float, *, centered: bool) -> list[Any]:
    """Returns the normalized values, the mean and the inverse deviation, computed in FP32."""
    op, dtype, mean = site.op, site.float_type, None
    is_half = dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    x = op.Cast(x, to=ir.DataType.FLOAT) if is_half else x
    number = np.float32 if is_half else dtype.numpy().type
    if centered:
        x = op.Sub(x, mean := op.ReduceMean(x, axes=axes))
    variance = op.ReduceMean(op.Pow(x, number(2)), axes=axes)
    y = op.Div(x, deviation := op.Sqrt(op.Add(variance, number(epsilon))))
    return [op.Cast(y, to=dtype) if is_half else y, mean, op.Reciprocal(deviation)]


def scaled(site: Site, x: Any, scale: Any, shift: Any) -> Any:
    y = site.op.Mul(x, scale)
    return y if shift is None else site.op.Add(y, shift)


def layer_normalization(site: Site, x: Any, scale: Any, shift: Any, epsilon: float) -> Any:
    """Returns the last axis normalized, by the operator itself if the opset has it."""
    if site.opset >= _FIRST_OPSET:
        operands = (x, scale) if shift is None else (x, scale, shift)
        return site.op.LayerNormalization(*operands, axis=-1, epsilon=epsilon)
    return scaled(site, normalized(site, x, [-1], epsilon, centered=True)[0], scale, shift)


def replacement(site: Site) -> Outputs:
    x, scale, shift = site.inputs(3)
    axis, centered = site.attribute("axis", -1), site.node.op_type == "LayerNormalization"
    axes = list(range(axis, 0 if axis < 0 else site.rank(x)))
    y, mean, inverse = normalized(site, x, axes, site.attribute("epsilon", 1e-5), centered=centered)
    return [scaled(site, y, scale, shift), *([mean] if centered else []), inverse]


RULE = Rule(
    id="normalization",
    title="Write a layer normalization out",
    operators=_OPERATORS,
    domains=["", MICROSOFT],
    replacement=replacement,
    fixes=_OPERATORS,
)
