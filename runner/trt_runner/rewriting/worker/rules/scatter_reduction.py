"""ScatterND and ScatterElements with a reduction, by way of one-hot rows. Indices may repeat."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_MOST_ELEMENTS = 1 << 26
_OPERATORS = {
    "add": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


def _require_small(site: Site, *sizes: Any) -> None:
    largest = [site.known.sweep.largest(size) for size in sizes]
    require(None not in largest, "the number of its updates depends on the data")
    elements = math.prod(size or 0 for size in largest)
    require(elements <= _MOST_ELEMENTS, f"its one-hot tensor would have {elements:,} elements")


def _from_start(site: Site, index: Any, size: Any) -> Any:
    """Returns indices with the negative ones counted from the start."""
    return site.op.Where(site.op.Less(index, 0), site.op.Add(index, size), index)


def _reduced(site: Site, hits: Any, updates: Any, axis: int) -> Any:
    """Returns, for each place, the reduction along ``axis`` of the updates that hit it."""
    reduction, dtype = site.attribute("reduction"), site.dtype(site.inputs(1)[0])
    is_float = dtype.is_floating_point()
    low, high = (-math.inf, math.inf) if is_float else (dtype.min, dtype.max)
    neutral = np.array({"add": 0, "mul": 1, "max": low, "min": high}[reduction], dtype.numpy())
    spread = site.op.Where(hits, updates, neutral)
    return site.op.op(_OPERATORS[reduction][0], spread, axes=[axis], keepdims=0)


def _summed(site: Site, hits: Any, updates: Any) -> Any:
    """Returns each row's sum as a MatMul, which needs no copy of the updates for each row."""
    op, dtype, largest = site.op, site.float_type, site.largest_float
    one_hot = op.Cast(hits, to=dtype)
    # A product with 0 would spread an infinity to every row. NaN counts as both infinities.
    below, above = op.LessOrEqual(updates, largest), op.GreaterOrEqual(updates, -largest)
    sums = op.MatMul(one_hot, op.Where(op.And(below, above), updates, 0.0))
    for within, infinity in ((below, math.inf), (above, -math.inf)):
        beyond = op.MatMul(one_hot, op.Cast(op.Not(within), to=dtype))
        sums = op.Add(sums, op.Where(op.Greater(beyond, 0.0), infinity, 0.0))
    return sums


def _of_rows(site: Site, data: Any, indices: Any, updates: Any) -> Any:
    op, count, depth = site.op, site.shape(indices)[:-1], site.static_size(indices, -1)
    is_sum = site.attribute("reduction") == "add" and site.dtype(data).is_floating_point()
    _require_small(site, *count, *site.shape(data)[: depth if is_sum else None])
    indices, rows = op.Reshape(indices, [-1, depth]), op.size(data, 0)
    row = _from_start(site, op.Gather(indices, 0, axis=1), rows)
    for axis in range(1, depth):
        index = _from_start(site, op.Gather(indices, axis, axis=1), size := op.size(data, axis))
        row, rows = op.Add(op.Mul(row, size), index), op.Mul(rows, size)
    hits = op.Equal(op.Unsqueeze(op.positions(rows), axes=[1]), row)
    flat = op.Flatten(updates, axis=len(count))
    if is_sum:
        return op.Reshape(_summed(site, hits, flat), op.Shape(data))
    return op.Reshape(_reduced(site, op.Unsqueeze(hits, axes=[2]), flat, 1), op.Shape(data))


def _of_elements(site: Site, data: Any, indices: Any, updates: Any) -> Any:
    op, whole, part = site.op, site.shape(data), site.shape(indices)
    axis = site.attribute("axis", 0) % len(whole)
    others = [index for index in range(len(whole)) if index != axis]
    require(all(whole[i] == part[i] for i in others), "its indices cover only part of the data")
    _require_small(site, whole[axis], *part)
    index = _from_start(site, op.Cast(indices, to=ir.DataType.INT64), size := op.size(data, axis))
    places = op.Reshape(op.positions(size), [-1] + [1] * (len(whole) - axis))
    hits = op.Equal(op.Unsqueeze(index, axes=[axis]), places)
    return _reduced(site, hits, op.Unsqueeze(updates, axes=[axis]), axis + 1)


def replacement(site: Site) -> Outputs:
    data, indices, updates = site.inputs(3)
    require(site.dtype(data) != ir.DataType.BOOL, "it reduces booleans")
    gathered = _of_rows if site.node.op_type == "ScatterND" else _of_elements
    combine = _OPERATORS[site.attribute("reduction")][1]
    return [site.op.op(combine, data, gathered(site, data, indices, updates))]


RULE = Rule(
    id="scatter-reduction",
    title="Write a reducing scatter with one-hot rows",
    operators=["ScatterND", "ScatterElements"],
    condition=lambda site: site.attribute("reduction") in _OPERATORS,
    replacement=replacement,
    fixes=[REJECTED, "ScatterND-reduction", "scatter-reduction", "scatter-reduction-indices"],
    caveat="That takes memory for each pair of a row and an update.",
)
