"""Nodes that move UINT8 values about. TensorRT takes that type only as an input or an output."""

import onnx_ir as ir

from trt_runner.rewriting.worker.integers import floats, is_narrowing, narrowed, widened
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, is_a, require

_DATA = {"Concat": slice(None), "Where": slice(1, 3), "Pad": slice(0, 3, 2)}
"""The inputs that hold the values, where that is not just the first."""
_MOVERS = (
    *("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Expand", "Tile"),
    *("Gather", "GatherND", "GatherElements", "Slice", "Split", "DepthToSpace", "SpaceToDepth"),
    *("Resize", "MaxPool", *_DATA),
)
_READERS = ("Cast", "Shape", "Size")
_BYTES = {ir.DataType.INT8, ir.DataType.UINT8}


def _data(site: Site) -> range:
    return range(len(site.node.inputs))[_DATA.get(site.node.op_type, slice(1))]


def condition(site: Site) -> bool:
    node, first = site.node, site.node.inputs[_data(site)[0]]
    if first is None or is_narrowing(node) or (is_a(node, "MaxPool") and site.is_read(1)):
        return False
    if is_a(node, *_READERS):
        # A Cast between INT8 and UINT8 wraps values around, and would not wrap floats.
        return widened(first) is not None and {site.dtype(first), site.attribute("to")} != _BYTES
    return widened(first) is not None or site.dtype(first) == ir.DataType.UINT8


def replacement(site: Site) -> Outputs:
    node, inputs = site.node, site.inputs(len(site.node.inputs))
    require(node.op_type != "Resize" or site.attribute("mode", "nearest") == "nearest", "it rounds")
    first = inputs[_data(site)[0]]
    for index in _data(site):
        if inputs[index] is not None:
            inputs[index] = floats(site, inputs[index])
    made = site.op.copy(node, inputs)
    if is_a(node, *_READERS):
        return made
    return [narrowed(site, each, site.dtype(first)) for each in made]


RULE = Rule(
    id="uint8-layout",
    title="Cast UINT8 to float before moving it",
    operators=[*_MOVERS, *_READERS],
    condition=condition,
    replacement=replacement,
)
