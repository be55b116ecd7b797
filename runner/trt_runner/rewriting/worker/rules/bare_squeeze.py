"""A Squeeze with no axes, whose rank TensorRT cannot tell from a dynamic shape."""

from trt_runner.models.vectors import equal
from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require


def replacement(site: Site) -> Outputs:
    [x] = site.inputs(1)
    shape = site.shape(x)
    axes = [axis for axis, size in enumerate(shape) if site.known.sweep.is_one(size)]
    varies = any(equal(size, 1) for axis, size in enumerate(shape) if axis not in axes)
    require(not varies, "a dynamic axis can be 1, and is then dropped too. Name the axes to drop")
    return [site.op.Squeeze(x, axes=axes) if axes else x]


RULE = Rule(
    id="bare-squeeze",
    title="Name the axes of a Squeeze",
    operators=["Squeeze"],
    condition=lambda site: site.inputs(2)[1] is None and site.attribute("axes") is None,
    replacement=replacement,
    fixes=[REJECTED, "Squeeze-dynamic-shape"],
    only_where_blamed=True,
    reshapes=True,
)
