"""A Squeeze with no axes, whose rank TensorRT cannot tell from a dynamic shape."""

from typing import Any

from trt_runner.models.vectors import equal
from trt_runner.rewriting.worker.obstacles import PROFILE, REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules.squeeze_if import require_ignored
from trt_runner.rewriting.worker.site import RefusalError, Site, is_a, require


def _only_rank(site: Site, node: Any) -> int | None:
    """Returns the rank that a node's first input must have, if there is just one."""
    if is_a(node, "Conv", "ConvTranspose", "Gemm", "LSTM", "GRU", "RNN"):
        return site.known.rank(node.inputs[1])
    return len(node.attributes.get_ints("perm", ())) if is_a(node, "Transpose") else None


def replacement(site: Site) -> Outputs:
    [x], [y] = site.inputs(1), site.node.outputs
    shape = site.shape(x)
    axes = [axis for axis, size in enumerate(shape) if site.known.sweep.is_one(size)]
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    varying = [axis for axis, size in enumerate(kept) if equal(size, 1)]
    # Where a reader takes no other rank, the model fails at any size that drops another axis.
    readers = (use for use in y.uses() if use.node.graph is site.node.graph)
    if any(index == 0 and _only_rank(site, node) == len(kept) for node, index in readers):
        varying = []
    try:
        require(len(varying) < 2, "so can another")
        for axis in varying:
            require_ignored(site, y, axis, len(kept))
    except RefusalError as reason:
        raise RefusalError(
            f"a dynamic axis can be 1, and is then dropped too, and {reason}. Name the axes to drop"
        ) from None
    return [site.op.Squeeze(x, axes=axes) if axes else x]


RULE = Rule(
    id="bare-squeeze",
    title="Name the axes of a Squeeze",
    operators=["Squeeze"],
    condition=lambda site: site.inputs(2)[1] is None and site.attribute("axes") is None,
    replacement=replacement,
    fixes=[REJECTED, PROFILE, "Squeeze-dynamic-shape"],
    only_where_blamed=True,
    reshapes=True,
)
