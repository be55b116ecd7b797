"""Nodes that move UINT8 values about. TensorRT takes that type only as an input or an output."""

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, is_a, require

_FLOAT, _UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8
_DATA = {"Concat": slice(None), "Where": slice(1, 3), "Pad": slice(0, 3, 2)}
"""The inputs that hold the values, where that is not just the first."""
_MOVERS = (
    *("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Expand", "Tile"),
    *("Gather", "GatherND", "GatherElements", "Slice", "Split", "DepthToSpace", "SpaceToDepth"),
    *("Resize", *_DATA),
)
_READERS = ("Cast", "Shape", "Size")


def _data(site: Site) -> range:
    return range(len(site.node.inputs))[_DATA.get(site.node.op_type, slice(1))]


def _widened(value: ir.Value) -> ir.Value | None:
    """Returns the floats that an earlier use of this rule has cast back to this value."""
    node = value.producer()
    return node.inputs[0] if node and node.meta.get("uint8-layout") else None


def condition(site: Site) -> bool:
    node, first = site.node, site.node.inputs[_data(site)[0]]
    if first is None or node.meta.get("uint8-layout"):
        return False
    if is_a(node, *_READERS):
        # A Cast to INT8 wraps UINT8 values around, and would not wrap floats.
        return _widened(first) is not None and site.attribute("to") != ir.DataType.INT8
    return site.dtype(first) == _UINT8


def replacement(site: Site) -> Outputs:
    op, node, inputs = site.op, site.node, list(site.node.inputs)
    require(node.op_type != "Resize" or site.attribute("mode", "nearest") == "nearest", "it rounds")
    for index in _data(site):
        if (value := inputs[index]) is not None:
            widened = _widened(value)
            inputs[index] = op.Cast(value, to=_FLOAT) if widened is None else widened
    made = op.copy(node, inputs)
    if is_a(node, *_READERS):
        return [made]
    # The next node takes the floats, so this Cast remains only before an output.
    narrowed = [
        op.Cast(each, to=_UINT8) for each in ([made] if isinstance(made, ir.Value) else made)
    ]
    for each in narrowed:
        each.producer().meta["uint8-layout"] = True
    return narrowed


RULE = Rule(
    id="uint8-layout",
    title="Cast UINT8 to float before moving it",
    operators=[*_MOVERS, *_READERS],
    condition=condition,
    replacement=replacement,
)
