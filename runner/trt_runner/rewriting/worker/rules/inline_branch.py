"""An If with a fixed condition is inlined. That of a merged decoder needs another export."""

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules import squeeze_if
from trt_runner.rewriting.worker.site import RefusalError, Site, producers, require

_ADVICE = (
    "the input {} chooses between two graphs, and one of them alone would answer differently. "
    "Export each as a model of its own: for a merged decoder, with `optimum-cli export onnx "
    "--no-post-process`"
)


def replacement(site: Site) -> Outputs:
    [condition] = site.inputs(1)
    *_, source = producers(condition)
    if source.is_graph_input() and source.dtype == ir.DataType.BOOL and not source.is_initializer():
        raise RefusalError(_ADVICE.format(source.name))
    require(site.known.is_fixed(condition), "its condition varies")
    branch = site.attribute("then_branch" if site.constant(condition).all() else "else_branch")
    made = {value: site.op.value(value.const_value) for value in branch.initializers.values()}
    for node in branch:
        kinds = {attribute.type for attribute in node.attributes.values()}
        require(ir.AttributeType.GRAPH not in kinds, "its branch holds another subgraph")
        outputs = site.op.copy(node, [made.get(value, value) for value in node.inputs])
        made.update(zip(node.outputs, outputs, strict=False))
    return [made.get(value, value) for value in branch.outputs]


RULE = Rule(
    id="inline-branch",
    title="Inline the branch that an If always takes",
    operators=["If"],
    condition=lambda site: not squeeze_if.condition(site),
    replacement=replacement,
    only_where_blamed=True,
    reshapes=True,
)
