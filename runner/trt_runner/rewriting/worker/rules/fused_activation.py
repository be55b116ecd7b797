"""ONNX Runtime's fusions of a Conv or a Gemm with its activation."""

from typing import Any

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site

_PARAMETERS = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "Clip": ["min", "max"]}


def replacement(site: Site) -> Outputs:
    op, (*operands, summand) = site.op, site.inputs(4)
    own: dict[str, Any] = {name: site.attribute(name) for name in site.node.attributes}
    activation, listed = own.pop("activation", ""), own.pop("activation_params", [])
    parameters = dict(zip(_PARAMETERS.get(activation, []), listed, strict=False))
    for name in [name for name in own if name.startswith("activation_")]:
        parameters[name.removeprefix("activation_")] = own.pop(name)
    given = (value for value in operands if value is not None)
    y = op.op(site.node.op_type.removeprefix("Fused"), *given, **own)
    y = y if summand is None else op.Add(y, summand)
    return [op.op(activation, y, **parameters) if activation else y]


RULE = Rule(
    id="fused-activation",
    title="Part a Conv or Gemm from its fused activation",
    operators=["FusedConv", "FusedGemm"],
    domains=[MICROSOFT],
    replacement=replacement,
)
