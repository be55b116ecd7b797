"""Operands of a type that some releases reject, each cast where that loses nothing."""

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require


def cast_like(site: Site) -> Outputs:
    x, like = site.inputs(2)
    return [site.op.Cast(x, to=site.dtype(like))]


def float_exponent(site: Site) -> Outputs:
    base, exponent = site.inputs(2)
    dtype, values = site.dtype(base), site.known.constant(exponent)
    if values is None:
        return [site.op.Pow(base, site.op.Cast(exponent, to=dtype))]
    require((values.astype(dtype.numpy()) == values).all(), "its exponent would be rounded")
    return [site.op.Pow(base, values.astype(dtype.numpy()))]


def through_float(site: Site) -> Outputs:
    floats = site.op.Cast(*site.inputs(1), to=ir.DataType.FLOAT)
    return site.op.copy(site.node, [floats])


def through_integers(site: Site) -> Outputs:
    x, *axes = site.node.inputs
    [reduced] = site.op.copy(site.node, [site.op.Cast(x, to=ir.DataType.INT32), *axes])
    return [site.op.Cast(reduced, to=ir.DataType.BOOL)]


RULES = (
    Rule(
        id="boolean-reduction",
        title="Reduce booleans as integers",
        operators=["ReduceMin", "ReduceMax"],
        condition=lambda site: site.dtype(site.inputs(1)[0]) == ir.DataType.BOOL,
        replacement=through_integers,
    ),
    Rule(
        id="cast-like",
        title="Write CastLike as Cast",
        operators=["CastLike"],
        replacement=cast_like,
        fixes=["CastLike"],
    ),
    Rule(
        id="float-exponent",
        title="Give Pow a float exponent",
        operators=["Pow"],
        replacement=float_exponent,
        fixes=["integer-exponent"],
    ),
    Rule(
        id="uint8-cast",
        title="Cast UINT8 by way of float",
        operators=["Cast"],
        condition=lambda site: site.attribute("to") != ir.DataType.INT8,
        replacement=through_float,
        fixes=["Cast-from-uint8"],
    ),
)
