"""GroupNormalization, which older releases lack, or know only with a scale for each group."""

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules.normalization import normalized, scaled
from trt_runner.rewriting.worker.site import Site

_PER_CHANNEL = 21


def replacement(site: Site) -> Outputs:
    op, (x, scale, shift) = site.op, site.inputs(3)
    groups = op.Reshape(x, [0, site.attribute("num_groups"), -1])
    y = normalized(site, groups, [-1], site.attribute("epsilon", 1e-5), centered=True)[0]
    if site.opset >= _PER_CHANNEL:
        y = op.Reshape(y, op.Concat([0], op.size(x, 1), [-1], axis=0))
    y = scaled(site, y, op.Reshape(scale, [-1, 1]), op.Reshape(shift, [-1, 1]))
    return [op.Reshape(y, op.Shape(x))]


RULE = Rule(
    id="group-normalization",
    title="Write GroupNormalization out",
    operators=["GroupNormalization"],
    replacement=replacement,
    fixes=["GroupNormalization", "group-norm-21"],
)
