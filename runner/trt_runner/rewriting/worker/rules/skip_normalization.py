"""ONNX Runtime's fusions of a residual sum with a layer normalization."""

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.rules.normalization import layer_normalization, normalized
from trt_runner.rewriting.worker.site import Site

_SIMPLIFIED = "SkipSimplifiedLayerNormalization"


def replacement(site: Site) -> Outputs:
    op, (x, skip, scale, *rest) = site.op, site.inputs(5)
    is_simplified = site.node.op_type == _SIMPLIFIED
    shift, bias = (None, rest[0]) if is_simplified else rest
    total, epsilon = op.Add(x, skip), site.attribute("epsilon", 1e-12)
    total = total if bias is None else op.Add(total, bias)
    if is_simplified:
        y = op.Mul(normalized(site, total, [-1], epsilon, centered=False)[0], scale)
    else:
        y = layer_normalization(site, total, scale, shift, epsilon)
    return [y, None, None, total]


RULE = Rule(
    id="skip-normalization",
    title="Write a fused skip and layer normalization as Add and a normalization",
    operators=["SkipLayerNormalization"],
    domains=[MICROSOFT],
    replacement=replacement,
)
SIMPLIFIED = Rule(
    id=RULE.id,
    title=RULE.title,
    operators=[_SIMPLIFIED],
    domains=[MICROSOFT],
    replacement=replacement,
    fixes=[REJECTED, _SIMPLIFIED],
)
