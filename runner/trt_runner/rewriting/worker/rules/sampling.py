"""Random operators that TensorRT lacks, drawn from uniform noise.

Bernoulli has no rule: ONNX Runtime gives 1 with the probability that the specification gives to 0.
"""

from typing import Any

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require


def _uniform(site: Site, like: Any) -> Any:
    seed = site.attribute("seed")
    return site.op.RandomUniformLike(like, seed=None if seed is None else float(seed))


def multinomial(site: Site) -> Outputs:
    """The largest of the logits, once each has Gumbel noise, is a draw from their distribution."""
    op, [logits] = site.op, site.inputs(1)
    require(site.attribute("sample_size", 1) == 1, "it draws several samples")
    noise = op.Log(op.Neg(op.Log(_uniform(site, logits))))
    drawn = op.ArgMax(op.Sub(logits, noise), axis=1)
    return [op.Cast(drawn, to=site.attribute("dtype", ir.DataType.INT32))]


def dropout(site: Site) -> Outputs:
    op, (x, ratio, training) = site.op, site.inputs(3)
    require(training and site.constant(training), "it is not in training mode")
    share = 0.5 if ratio is None else site.constant(ratio).item()
    return [op.Where(op.Less(_uniform(site, x), share), 0.0, op.Div(x, 1 - share))]


_FORMS = {"Multinomial": multinomial, "Dropout": dropout}
RULE = Rule(
    id="sampling",
    title="Draw random values from uniform noise",
    operators=_FORMS,
    condition=lambda site: site.node.op_type != "Dropout" or site.inputs(3)[2],
    replacement=lambda site: _FORMS[site.node.op_type](site),
    caveat="It draws other samples, from the same distribution.",
)
