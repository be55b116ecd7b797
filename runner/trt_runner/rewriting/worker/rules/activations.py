"""Gelu, Mish and Swish, which older releases lack, written out in simpler operators."""

import math
from typing import Any

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site

_OPERATORS = ("Gelu", "Mish", "Swish")


def gelu(site: Site, x: Any, *, tanh: bool) -> Any:
    op = site.op
    if tanh:
        cubic = op.Add(x, op.Mul(op.Mul(op.Mul(x, 0.044715), x), x))
        curve = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, 0.5), op.Add(curve, 1.0))


def replacement(site: Site) -> Outputs:
    op, [x], alpha = site.op, site.inputs(1), site.attribute("alpha", 1.0)
    if site.node.op_type == "Gelu":
        return [gelu(site, x, tanh=site.attribute("approximate") == "tanh")]
    if site.node.op_type == "Mish":
        return [op.Mul(x, op.Tanh(op.Softplus(x)))]
    return [op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))]


RULE = Rule(
    id="activation",
    title="Write an activation out",
    operators=_OPERATORS,
    domains=["", MICROSOFT],
    replacement=replacement,
    fixes=_OPERATORS,
)
