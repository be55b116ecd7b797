"""Constant folding, of a rejected node or of its operands, such as axes that must be stored."""

from typing import Any

from trt_runner.rewriting.worker.knowledge import MOST_FOLDED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, is_a

_WITH_AXES = ("Slice", "Pad", "Squeeze", "Unsqueeze", "CumSum", "Reduce", "ReduceSum")


def _folded(site: Site, value: Any) -> Any:
    """Returns the values of a computed tensor that is constant and no weight, or None."""
    if value is None or site.known.is_stored(value) or is_a(value.producer(), "DequantizeLinear"):
        return None
    values = site.known.constant(value)
    return values if values is not None and values.size <= MOST_FOLDED else None


def with_constant_operands(site: Site) -> Outputs:
    pairs = ((value, _folded(site, value)) for value in site.node.inputs)
    return site.op.copy(site.node, [value if new is None else new for value, new in pairs])


NODE = Rule(
    id="constant",
    title="Store what a node computes from constants",
    condition=lambda site: all(_folded(site, value) is not None for value in site.node.outputs),
    replacement=lambda site: [site.op.value(site.constant(value)) for value in site.node.outputs],
)
OPERANDS = Rule(
    id="constant-operand",
    title="Fold an operand that must be a constant",
    condition=lambda site: any(_folded(site, value) is not None for value in site.node.inputs),
    replacement=with_constant_operands,
    fixes=[
        *(f"{name}-computed-axes" for name in _WITH_AXES),
        *("TopK-computed-k", "InstanceNormalization-computed-weights"),
    ],
)
