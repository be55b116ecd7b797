"""MaxPool's indices, and the MaxUnpool that reads them, as in SegNet and ENet."""

import itertools
import math
from typing import Any

import numpy as np

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_WIDEST = 81


def _window(site: Site) -> list[Any]:
    """Returns the kernel's sizes, its strides, and the pads before and after each spatial axis."""
    kernel = np.array(site.attribute("kernel_shape"))
    pads = np.reshape(site.attribute("pads") or [0] * 2 * kernel.size, (2, -1))
    return [kernel, np.array(site.attribute("strides") or [1] * kernel.size), *pads]


def _with_indices(site: Site) -> Outputs:
    op, [x], (kernel, strides, before, after) = site.op, site.inputs(1), _window(site)
    if not site.is_read(1):
        return [op.MaxPool(x, **site.node.attributes)]
    site.require_opset(11)
    is_plain = set(site.attribute("dilations", [1])) == {1} and not site.attribute("storage_order")
    require(is_plain, "it is dilated, or counts by columns")
    require(not site.attribute("auto_pad", "").startswith("SAME"), "it pads by itself")
    require(kernel.prod() <= _WIDEST, f"its window has more than {_WIDEST} places")
    y, axes = op.MaxPool(x, **site.node.attributes), list(range(2, 2 + kernel.size))
    # With ceil_mode, the last window may reach up to a stride past the pads.
    pads, shape = [0, 0, *before, 0, 0, *after + strides], op.Shape(x)
    values = op.Pad(x, pads, -math.inf)
    places = op.Pad(op.Reshape(op.positions(op.ReduceProd(shape)), shape), pads, -1)
    span, found = op.Mul(op.Gather(op.Shape(y), axes), strides), op.value(-1)
    # The first of equal values wins, so it comes last.
    for start in map(list, reversed(list(itertools.product(*map(range, kernel))))):
        end = op.Add(span, start)
        value, place = (op.Slice(each, start, end, axes, strides) for each in (values, places))
        found = op.Where(op.And(op.Equal(value, y), op.Greater(place, -1)), place, found)
    return [y, found]


def _unpooled(site: Site) -> Outputs:
    op, (x, indices, shape), (kernel, strides, before, after) = (
        site.op,
        site.inputs(3),
        _window(site),
    )
    if shape is None:
        grown = op.Mul(op.Shape(x), [1, 1, *strides])
        shape = op.Add(grown, [0, 0, *kernel - strides - before - after])
    zeros = op.Expand(0.0, op.ReduceProd(shape))
    flat = op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1]))
    return [op.Reshape(flat, shape)]


RULES = (
    Rule(
        id="pool-indices",
        title="Find MaxPool's indices by comparison, if they are read",
        operators=["MaxPool"],
        condition=lambda site: site.node.outputs[1:],
        replacement=_with_indices,
    ),
    Rule(
        id="unpool",
        title="Write MaxUnpool as a scatter",
        operators=["MaxUnpool"],
        replacement=_unpooled,
    ),
)
