"""Nodes that work on UINT8. TensorRT takes that type only as an input or an output."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.integers import floats, is_narrowing, narrowed, widened
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, is_a, require

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_DATA = {
    **dict.fromkeys(("Concat", "Min", "Max", "Clip", *_ARITHMETIC, *_COMPARISONS), slice(None)),
    "Where": slice(1, 3),
    "Pad": slice(0, 3, 2),
}
"""The inputs that hold the values, where that is not just the first."""
_MOVERS = (
    *("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Expand", "Tile"),
    *("Gather", "GatherND", "GatherElements", "Slice", "Split", "DepthToSpace", "SpaceToDepth"),
    *("Resize", "MaxPool", "ReduceMin", "ReduceMax"),
)
_READERS = ("Cast", "Shape", "Size", "ArgMin", "ArgMax", *_COMPARISONS)
_INT8, _UINT8 = ir.DataType.INT8, ir.DataType.UINT8


def _data(site: Site) -> range:
    return range(len(site.node.inputs))[_DATA.get(site.node.op_type, slice(1))]


def _makes_bytes(site: Site) -> bool:
    """Whether it is a Cast to UINT8 that another node reads."""
    return site.attribute("to") == _UINT8 and bool(site.node.outputs[0].uses())


def condition(site: Site) -> bool:
    node, first = site.node, site.node.inputs[_data(site)[0]]
    if first is None or is_narrowing(node) or (is_a(node, "MaxPool") and site.is_read(1)):
        return False
    if _makes_bytes(site):
        return True
    dtype, is_wide = site.dtype(first), widened(first) is not None
    # No other node than a DequantizeLinear may read an INT8 constant.
    is_wide |= dtype == _INT8 and site.known.is_stored(first)
    if is_a(node, "Cast", "Shape", "Size"):
        # A Cast between INT8 and UINT8 wraps values around, and would not wrap floats.
        return is_wide and {dtype, site.attribute("to")} != {_INT8, _UINT8}
    return dtype == _UINT8 or (is_wide and not is_a(node, *_ARITHMETIC))


def _wrapped(site: Site, numbers: Any) -> Any:
    """Returns the low 8 bits of the numbers' whole parts, as floats."""
    site.require_opset(10)
    low = site.op.Mod(site.op.Cast(numbers, to=ir.DataType.INT32), np.int32(256))
    return site.op.Cast(low, to=ir.DataType.FLOAT)


def replacement(site: Site) -> Outputs:
    node, inputs = site.node, site.inputs(len(site.node.inputs))
    require(node.op_type != "Resize" or site.attribute("mode", "nearest") == "nearest", "it rounds")
    first = inputs[_data(site)[0]]
    if _makes_bytes(site):
        is_mask = site.known.dtype(first) == ir.DataType.BOOL
        wide = floats(site, first) if is_mask else _wrapped(site, widened(first) or first)
        return [narrowed(site, wide, _UINT8)]
    for index in _data(site):
        if inputs[index] is not None:
            inputs[index] = floats(site, inputs[index])
    made = site.op.copy(node, inputs)
    if is_a(node, *_READERS):
        return made
    made = [_wrapped(site, *made)] if is_a(node, *_ARITHMETIC) else made
    return [narrowed(site, each, site.dtype(first)) for each in made]


RULE = Rule(
    id="uint8-layout",
    title="Cast UINT8 to float before working on it",
    operators={*_MOVERS, *_DATA, *_READERS},
    condition=condition,
    replacement=replacement,
)
