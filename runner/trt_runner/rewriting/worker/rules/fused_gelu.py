"""ONNX Runtime's forms of Gelu. BiasGelu is the exact function, and FastGelu the one with tanh."""

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.rules.activations import gelu
from trt_runner.rewriting.worker.site import Site

_FIRST_OPSET = 20


def replacement(site: Site) -> Outputs:
    op, (x, bias), tanh = site.op, site.inputs(2), site.node.op_type == "FastGelu"
    if site.node.op_type == "QuickGelu":
        return [op.Mul(x, op.Sigmoid(op.Mul(x, site.attribute("alpha", 1.702))))]
    x = x if bias is None else op.Add(x, bias)
    if site.opset >= _FIRST_OPSET:
        return [op.Gelu(x, approximate="tanh" if tanh else "none")]
    return [gelu(site, x, tanh=tanh)]


RULE = Rule(
    id="fused-gelu",
    title="Write a fused Gelu in standard operators",
    operators=["BiasGelu", "FastGelu", "QuickGelu"],
    domains=[MICROSOFT],
    replacement=replacement,
)
