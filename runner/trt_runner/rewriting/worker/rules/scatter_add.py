"""ScatterND with ``reduction="add"``, as a product with one-hot rows. Indices may repeat."""

import math
from typing import Any

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import RefusalError, Site, require

CAVEAT = "That takes memory for each pair of a row and an update."
_MOST_ELEMENTS = 1 << 26


def require_small(site: Site, *sizes: Any) -> None:
    """Refuses a one-hot tensor with these sizes if it would take too much memory."""
    largest = [site.known.sweep.largest(size) for size in sizes]
    require(None not in largest, "the number of its updates depends on the data")
    elements = math.prod(size or 0 for size in largest)
    require(elements <= _MOST_ELEMENTS, f"its one-hot tensor would have {elements:,} elements")


def from_start(site: Site, index: Any, size: Any) -> Any:
    """Returns indices with the negative ones counted from the start."""
    return site.op.Where(site.op.Less(index, 0), site.op.Add(index, size), index)


def replacement(site: Site) -> Outputs:
    op, (data, indices, updates) = site.op, site.inputs(3)
    require(site.dtype(data).is_floating_point(), "TensorRT has no MatMul of integers")
    *count, depth = site.shape(indices)
    if not isinstance(depth, int):
        raise RefusalError("the length of an index is not static")
    require_small(site, *count, *site.shape(data)[:depth])
    indices, rows = op.Reshape(indices, [-1, depth]), op.size(data, 0)
    row = from_start(site, op.Gather(indices, 0, axis=1), rows)
    for axis in range(1, depth):
        index = from_start(site, op.Gather(indices, axis, axis=1), size := op.size(data, axis))
        row, rows = op.Add(op.Mul(row, size), index), op.Mul(rows, size)
    one_hot = op.Equal(op.Unsqueeze(op.positions(rows), axes=[1]), row)
    one_hot, dtype = op.Cast(one_hot, to=site.dtype(data)), site.dtype(data)
    flat, largest = op.Flatten(updates, axis=len(count)), site.largest_float
    # A product with 0 would spread an infinity to every row. NaN counts as both infinities.
    below, above = op.LessOrEqual(flat, largest), op.GreaterOrEqual(flat, -largest)
    sums = op.MatMul(one_hot, op.Where(op.And(below, above), flat, 0.0))
    for within, infinity in ((below, math.inf), (above, -math.inf)):
        hits = op.MatMul(one_hot, op.Cast(op.Not(within), to=dtype))
        sums = op.Add(sums, op.Where(op.Greater(hits, 0.0), infinity, 0.0))
    return [op.Add(data, op.Reshape(sums, op.Shape(data)))]


RULE = Rule(
    id="scatter-add",
    title="Write an adding ScatterND as a one-hot MatMul",
    operators=["ScatterND"],
    condition=lambda site: site.attribute("reduction") == "add",
    replacement=replacement,
    fixes=[REJECTED, "ScatterND-reduction"],
    caveat=CAVEAT,
)
