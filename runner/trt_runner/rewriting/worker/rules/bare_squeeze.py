"""A Squeeze with no axes, whose rank TensorRT cannot tell from a dynamic shape."""

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site


def replacement(site: Site) -> Outputs:
    """Names the axes that are always 1. The comparison at size 1 tells whether that is all."""
    [x] = site.inputs(1)
    axes = [axis for axis, size in enumerate(site.shape(x)) if size == 1]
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
