"""Axes and other operands that must be initializers, and that another node computes."""

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site
from trt_runner.suites.coverage.versions.limits import REDUCTIONS

_AXES = {"Slice": [3], "Pad": [3], "Squeeze": [1], "Unsqueeze": [1], "CumSum": [1]}
_OPERANDS = {**_AXES, "TopK": [1], "InstanceNormalization": [1, 2]}
_OPERANDS |= {name: [1] for name in (*REDUCTIONS, "ReduceLogSumExp")}


def _computed(site: Site) -> list[int]:
    inputs = site.inputs(4)
    given = (index for index in _OPERANDS[site.node.op_type] if inputs[index] is not None)
    return [index for index in given if not site.known.is_stored(inputs[index])]


def replacement(site: Site) -> Outputs:
    computed, inputs = _computed(site), enumerate(site.inputs(len(site.node.inputs)))
    folded = [site.constant(value) if index in computed else value for index, value in inputs]
    return site.op.copy(site.node, folded)


RULE = Rule(
    id="constant-operand",
    title="Fold an operand that must be a constant",
    operators=_OPERANDS,
    condition=_computed,
    replacement=replacement,
    fixes=[
        *(f"{name}-computed-axes" for name in (*_AXES, "Reduce", "ReduceSum")),
        *("TopK-computed-k", "InstanceNormalization-computed-weights", REJECTED),
    ],
    only_where_blamed=True,
)
