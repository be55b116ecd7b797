"""ScatterElements with a reduction, as a reduction over the updates that hit each place."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.rules.scatter_add import CAVEAT, from_start, require_small
from trt_runner.rewriting.worker.site import Site, require

_OPERATORS = {
    "add": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


def replacement(site: Site) -> Outputs:
    op, (data, indices, updates), reduction = site.op, site.inputs(3), site.attribute("reduction")
    whole, part, dtype = site.shape(data), site.shape(indices), site.dtype(data)
    axis = site.attribute("axis", 0) % len(whole)
    others = [index for index in range(len(whole)) if index != axis]
    require(all(whole[i] == part[i] for i in others), "its indices cover only part of the data")
    require_small(site, whole[axis], *part)
    limits = (ml_dtypes.finfo if dtype.is_floating_point() else np.iinfo)(dtype.numpy())
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    index = from_start(site, op.Cast(indices, to=ir.DataType.INT64), size := op.size(data, axis))
    places = op.Reshape(op.positions(size), [-1] + [1] * (len(whole) - axis))
    hits = op.Equal(op.Unsqueeze(index, axes=[axis]), places)
    spread = op.Where(hits, op.Unsqueeze(updates, axes=[axis]), np.array(neutral, dtype.numpy()))
    reduce, combine = _OPERATORS[reduction]
    return [op.op(combine, data, op.op(reduce, spread, axes=[axis + 1], keepdims=0))]


RULE = Rule(
    id="scatter-elements",
    title="Write a reducing ScatterElements as Where and a reduction",
    operators=["ScatterElements"],
    condition=lambda site: site.attribute("reduction") in _OPERATORS,
    replacement=replacement,
    fixes=[REJECTED, "scatter-reduction", "scatter-reduction-indices"],
    caveat=CAVEAT,
)
