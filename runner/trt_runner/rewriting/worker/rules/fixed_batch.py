"""A Reshape to ``[1, ...]``, as tracing writes it for an example batch of one."""

import numpy as np

from trt_runner.rewriting.worker.obstacles import FIXED_BATCH
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require


def _axis(site: Site) -> int | None:
    """Returns the axis that has the batch in the input, and 1 in the output."""
    x, batch = site.inputs(1)[0], site.known.sweep.batch
    before, after = site.shape(x), site.shape(site.node.outputs[0])
    for axis, (old, new) in enumerate(zip(before, after, strict=False)):
        if old is batch and new == 1 and batch not in after and before[:axis] == after[:axis]:
            return axis
    # Behind such a Reshape the batch looks like 1. Copying that size is right either way.
    if before[:1] == after[:1] == (1,) and site.known.follows_rewrite(x):
        return 0
    return None


def condition(site: Site) -> bool:
    target = site.known.tensor(site.inputs(2)[1])
    axis = _axis(site)
    # A size that is read from a shape follows the batch by itself, once that is free.
    return axis is not None and bool(target and target.values and target.values[axis] == 1)


def replacement(site: Site) -> Outputs:
    op, (x, target), axis = site.op, site.inputs(2), _axis(site)
    others = np.arange(site.rank(site.node.outputs[0])) != axis
    sizes = site.known.tensor(target)
    require(
        sizes and not (site.attribute("allowzero") and 0 in (sizes.values or ())), "it is empty"
    )
    # A 0 copies the input's size. A computed target stays so, since its sizes may be dynamic.
    stored = site.known.stored(target)
    freed = op.Mul(target, others.astype(np.int64)) if stored is None else stored * others
    return [op.copy(site.node, [x, freed], allowzero=None)]


RULE = Rule(
    id="fixed-batch",
    title="Let a Reshape keep the batch size, where it had 1",
    operators=["Reshape"],
    condition=condition,
    replacement=replacement,
    fixes=[FIXED_BATCH],
    reshapes=True,
)
