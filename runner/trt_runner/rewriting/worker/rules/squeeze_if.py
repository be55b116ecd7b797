"""The If that PyTorch traces for ``squeeze(axis)``, whose branches differ in rank."""

from typing import Any

import onnx_ir as ir

from trt_runner.rewriting.worker.knowledge import name_of
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules.masked_assignment import ELEMENTWISE
from trt_runner.rewriting.worker.site import Site, is_a, require


def _last_nodes(site: Site) -> list[Any]:
    branches = (site.attribute(name) for name in ("then_branch", "else_branch"))
    return [branch.outputs[0].producer() for branch in branches]


def condition(site: Site) -> bool:
    nodes = _last_nodes(site)
    site.matched += filter(None, nodes)
    return (
        len(site.node.outputs) == 1
        and {node and node.op_type for node in nodes} == {"Squeeze", "Identity"}
        and nodes[0].inputs[0] is nodes[1].inputs[0]
    )


def require_ignored(site: Site, value: ir.Value, axis: int, rank: int) -> None:
    """Refuses unless the readers answer the same when ``value`` keeps an axis of size 1.

    ``rank`` counts that axis.
    """
    require(not value.is_graph_output(), f"the rank of the output {value.name} would change")
    after = rank - 1 - axis
    for node, index in value.uses():
        others = [each for each in node.inputs if each is not None and each is not value]
        along = node.attributes.get_int("axis", 1 if node.op_type == "Flatten" else -1)
        if is_a(node, "Flatten"):
            ignores = 0 <= along <= axis or -after <= along < 0
        elif is_a(node, "Gemm") and (index, axis, rank) == (0, 0, 2):
            ignores = not node.attributes.get_int("transA", 0)  # A vector counts as one row.
        elif is_a(node, "Reshape") and index == 0:
            target = site.known.tensor(others[0])
            sizes = target.values if target else None
            ignores = sizes is not None and 0 not in sizes[axis:]
        elif (
            is_a(node, *ELEMENTWISE)
            and axis == 0
            and max(map(site.rank, others), default=0) >= rank
        ):
            ignores = True  # Broadcasting puts a leading axis back.
        else:
            ignores = (
                (is_a(node, *ELEMENTWISE) and all(site.rank(each) <= after for each in others))
                or (is_a(node, "MatMul") and index == 0 and after and site.rank(others[0]) == 2)
                or (is_a(node, "Softmax") and site.opset >= 13 and -after <= along < 0)
            )
            if ignores:
                require_ignored(site, node.outputs[0], axis, rank)
        require(ignores, f"its reader {name_of(node)} ({node.op_type}) depends on the rank")


def squeezed(site: Site) -> tuple[Any, int, bool]:
    """Returns the tensor, the axis that one branch drops, and whether that is the first branch."""
    nodes = _last_nodes(site)
    squeeze = next(node for node in nodes if node.op_type == "Squeeze")
    given = squeeze.inputs[1:]
    axes = site.constant(given[0]).tolist() if given else squeeze.attributes.get_ints("axes", [])
    require(len(axes) == 1, "it squeezes several axes")
    return squeeze.inputs[0], axes[0], nodes[0] is squeeze


def replacement(site: Site) -> Outputs:
    (x, axis, drops_if), test = squeezed(site), site.known.tensor(site.inputs(1)[0])
    # Should the axis grow at some size that was not swept, the Squeeze fails, and misleads nobody.
    if test and test.values == (drops_if,):
        return [site.op.Squeeze(x, axes=[axis])]
    require_ignored(site, site.node.outputs[0], axis % site.rank(x), site.rank(x))
    return [x]


RULE = Rule(
    id="squeeze-if",
    title="Remove the If of a squeeze",
    operators=["If"],
    condition=condition,
    replacement=replacement,
    only_where_blamed=True,
    reshapes=True,
)
