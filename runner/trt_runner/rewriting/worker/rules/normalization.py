"""Layer, group and batch normalizations, written out in simpler operators."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site

_FIRST_OPSET, _PER_CHANNEL = 17, 21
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


def of_groups(site: Site) -> Outputs:
    """Older releases lack GroupNormalization, or know it only with a scale for each group."""
    op, (x, scale, shift) = site.op, site.inputs(3)
    groups = op.Reshape(x, [0, site.attribute("num_groups"), -1])
    y = normalized(site, groups, [-1], site.attribute("epsilon", 1e-5), centered=True)[0]
    if site.opset >= _PER_CHANNEL:
        y = op.Reshape(y, op.Concat([0], op.size(x, 1), [-1], axis=0))
    y = scaled(site, y, op.Reshape(scale, [-1, 1]), op.Reshape(shift, [-1, 1]))
    return [op.Reshape(y, op.Shape(x))]


def of_batch(site: Site) -> Outputs:
    """In training mode, a BatchNormalization uses the batch's own statistics."""
    x, scale, shift = site.inputs(3)
    rank, epsilon = site.rank(x), site.attribute("epsilon", 1e-5)
    y = normalized(site, x, [0, *range(2, rank)], epsilon, centered=True)[0]
    columns = (site.op.Reshape(each, [-1] + [1] * (rank - 2)) for each in (scale, shift))
    return [scaled(site, y, *columns)]


GROUP = Rule(
    id="group-normalization",
    title="Write GroupNormalization out",
    operators=["GroupNormalization"],
    replacement=of_groups,
    fixes=["GroupNormalization", "group-norm-21"],
)
BATCH = Rule(
    id="batch-statistics",
    title="Write out a BatchNormalization that is in training mode",
    operators=["BatchNormalization"],
    condition=lambda site: site.attribute("training_mode", len(site.node.outputs) > 1),
    replacement=of_batch,
    caveat="Each sample's answer still depends on the others in its batch.",
)
LAYER = Rule(
    id="normalization",
    title="Write a layer normalization out",
    operators=_OPERATORS,
    domains=["", MICROSOFT],
    replacement=replacement,
    fixes=_OPERATORS,
)
