"""A Reshape to ``[1, ...]``, as tracing writes it for an example batch of one."""

import numpy as np

from trt_runner.models.vectors import UNKNOWN, product
from trt_runner.rewriting.worker.obstacles import FIXED_BATCH
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site


def _freed(site: Site) -> tuple[int, int] | None:
    """Returns the axis that should have the batch, and the entry of the target that gives it.

    A 0 copies the input's size, and -1 takes what the other axes leave.
    """
    (x, target), batch = site.inputs(2), site.known.sweep.batch
    before, after = site.shape(x), site.shape(site.node.outputs[0])
    sizes = (tensor.values if (tensor := site.known.tensor(target)) else None) or ()
    if batch is None or batch in after or (site.attribute("allowzero") and 0 in sizes):
        return None
    for axis, (old, new) in enumerate(zip(before, sizes, strict=False)):
        if old is batch and new == 1 and before[:axis] == after[:axis]:
            return axis, 0
    if sizes[:1] != (1,):
        return None
    # The batch was merged with another axis, as with attention's heads.
    if -1 not in sizes and product(before) is product([batch, *after]) is not UNKNOWN:
        return 0, -1
    # Behind such a Reshape the batch looks like 1. Copying that size is right either way.
    return (0, 0) if before[:1] == (1,) and site.known.follows_rewrite(x) else None


def replacement(site: Site) -> Outputs:
    op, (x, target), (axis, entry) = site.op, site.inputs(2), _freed(site) or (0, 0)
    others = (np.arange(site.rank(site.node.outputs[0])) != axis).astype(np.int64)
    own = entry * (1 - others)
    # A computed target stays so, since its other sizes may be dynamic.
    stored = site.known.stored(target)
    freed = op.Add(op.Mul(target, others), own) if stored is None else stored * others + own
    return op.copy(site.node, [x, freed], allowzero=None)


RULE = Rule(
    id="fixed-batch",
    title="Let a Reshape keep the batch size, where it had 1",
    operators=["Reshape"],
    condition=_freed,
    replacement=replacement,
    fixes=[FIXED_BATCH],
    reshapes=True,
)
