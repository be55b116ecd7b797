"""Shape with a start or an end, which TensorRT 8 ignores."""

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site

_PAST_ANY_RANK = 64


def replacement(site: Site) -> Outputs:
    start, end = site.attribute("start", 0), site.attribute("end", _PAST_ANY_RANK)
    return [site.op.Slice(site.op.Shape(*site.inputs(1)), [start], [end], [0])]


RULE = Rule(
    id="shape-range",
    title="Write a part of a shape as Shape and Slice",
    operators=["Shape"],
    replacement=replacement,
    fixes=["Shape-range"],
)
