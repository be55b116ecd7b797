"""A Squeeze with no axes, whose rank TensorRT cannot tell from a dynamic shape."""

from trt_runner.models.vectors import equal
from trt_runner.rewriting.worker.obstacles import PROFILE, REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules.squeeze_if import require_ignored
from trt_runner.rewriting.worker.site import RefusalError, Site, require


def replacement(site: Site) -> Outputs:
    [x] = site.inputs(1)
    shape = site.shape(x)
    axes = [axis for axis, size in enumerate(shape) if site.known.sweep.is_one(size)]
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    varying = [axis for axis, size in enumerate(kept) if equal(size, 1)]
    try:
        require(len(varying) < 2, "so can another")
        for axis in varying:
            require_ignored(site, site.node.outputs[0], axis, len(kept))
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
