"""An If is inlined if its condition is constant, or if the model fails in its other branch.

PyTorch writes the latter for a test of a size or rank. A merged decoder needs another export.
"""

import onnx_ir as ir

from trt_runner.rewriting.worker.obstacles import PROFILE, REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules import squeeze_if
from trt_runner.rewriting.worker.site import RefusalError, Site, inner_nodes, producers, require

_ADVICE = (
    "the input {} chooses between two graphs, and one of them alone would answer differently. "
    "Export each as a model of its own: for a merged decoder, with `optimum-cli export onnx "
    "--no-post-process`"
)


def condition(site: Site) -> bool:
    site.matched += inner_nodes(site.node)
    return True


def _holds(site: Site, test: ir.Value) -> bool:
    *_, source = producers(test)
    if source.is_graph_input() and source.dtype == ir.DataType.BOOL and not source.is_initializer():
        raise RefusalError(_ADVICE.format(source.name))
    if (values := site.known.constant(test)) is not None:
        return bool(values.all())
    possible = [holds for holds in (True, False) if not site.known.fails_if(test, holds=holds)]
    require(len(possible) == 1, "its condition varies")
    return possible[0]


def replacement(site: Site) -> Outputs:
    holds = _holds(site, *site.inputs(1))
    if site.node.graph is not site.known.main_graph and squeeze_if.condition(site):
        x, axis, drops_if = squeeze_if.squeezed(site)
        # TensorRT holds both branches of the outer If to each shape, which a Squeeze may not fit.
        if holds == drops_if:
            return [site.op.Gather(x, 0, axis=axis)]
    return site.op.inline(site.attribute("then_branch" if holds else "else_branch"), {})


RULE = Rule(
    id="inline-branch",
    title="Inline the branch that an If always takes",
    operators=["If"],
    condition=condition,
    replacement=replacement,
    fixes=[REJECTED, PROFILE],
    reshapes=True,
)
