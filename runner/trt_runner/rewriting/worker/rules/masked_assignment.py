"""``x[mask] = f(x[mask])``, whose NonZero has a size that depends on the data."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.models.vectors import UNKNOWN
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import RefusalError, Site, is_a, require

ELEMENTWISE = (
    *("Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Sign", "Floor", "Ceil", "Round", "Erf"),
    *("Sin", "Cos", "Tanh", "Sigmoid", "Relu", "LeakyRelu", "Elu", "Softplus", "Gelu", "Not"),
    *("HardSigmoid", "HardSwish", "Cast", "Identity", "Clip", "Add", "Sub", "Mul", "Div", "Pow"),
    *("Min", "Max", "Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual", "And", "Or"),
    "Where",
)


def pattern(op: Any, x: Any, mask: Any, updates: Any) -> Any:
    return op.ScatterND(x, op.Transpose(op.NonZero(mask)), updates)


def condition(site: Site) -> bool:
    """Adds the NonZero nodes that select the updates to the match."""
    waiting, seen = [site.bindings["updates"]], set[ir.Node]()
    while waiting:
        node = waiting.pop().producer()
        if is_a(node, "NonZero"):
            site.matched.append(node)
        elif node and node not in seen and len(seen) < 100:
            seen.add(node)
            waiting += [value for value in node.inputs if value is not None]
    return bool(site.attribute("reduction", "none") == "none")


def _mask_of(indices: ir.Value | None) -> Any:
    """Returns the mask whose places these are, or None."""
    transpose = indices.producer() if indices else None
    if not (transpose and is_a(transpose, "Transpose") and transpose.inputs[0]):
        return None
    order, nonzero = transpose.attributes.get_ints("perm", (1, 0)), transpose.inputs[0].producer()
    return nonzero.inputs[0] if nonzero and is_a(nonzero, "NonZero") and order[0] == 1 else None


def _is_same(site: Site, first: Any, second: Any) -> bool:
    """Whether two masks are equal. PyTorch expands one to its own shape, or computes it twice."""
    if first is second or first is None or second is None:
        return first is second
    for mask, other in ((first, second), (second, first)):
        node = mask.producer()
        if is_a(node, "Expand") and site.shape(mask) == site.shape(node.inputs[0]):
            return _is_same(site, node.inputs[0], other)
    one, two = first.producer(), second.producer()
    if is_a(one, *ELEMENTWISE) and is_a(two, one.op_type) and len(one.inputs) == len(two.inputs):
        pairs = zip(one.inputs, two.inputs, strict=True)
        same = ir.serde.serialize_node(one).attribute == ir.serde.serialize_node(two).attribute
        return same and all(_is_same(site, *pair) for pair in pairs)
    values = site.known.constant(first)
    return values is not None and np.array_equal(values, site.known.constant(second))  # type: ignore[arg-type]


def _is_one_row(site: Site, value: ir.Value, trailing: int) -> bool:
    """Whether it broadcasts over the chosen places, which have so many axes each."""
    if (tensor := site.known.tensor(value)) is None or UNKNOWN in tensor.shape:
        return False
    return len(tensor.shape) <= trailing or tensor.shape[: len(tensor.shape) - trailing] == (1,)


def _everywhere(site: Site, value: Any, mask: Any) -> Any:
    """Returns what the updates would be if the mask chose every place."""
    x, node = site.bindings["x"], value.producer()
    if _is_one_row(site, value, site.rank(x) - site.rank(mask)):
        return value
    if is_a(node, "GatherND") and not node.attributes.get_int("batch_dims"):
        require(_is_same(site, _mask_of(node.inputs[1]), mask), "it reads through another mask")
        require(site.shape(node.inputs[0]) == site.shape(x), "it reads a tensor of another shape")
        return node.inputs[0]
    if is_a(node, "Expand"):
        return _everywhere(site, node.inputs[0], mask)
    if is_a(node, "ConstantOfShape"):
        filling = node.attributes.get_tensor("value")
        return site.op.value(filling.numpy().reshape(()) if filling else np.float32(0))
    if is_a(node, *ELEMENTWISE):
        # Where nothing is chosen, a float may become NaN unseen, but an integer division traps.
        require(
            node.op_type != "Div" or site.dtype(value).is_floating_point(), "it divides integers"
        )
        operands = [each and _everywhere(site, each, mask) for each in node.inputs]
        return site.op.copy(node, operands)[0]
    if site.rank(site.bindings["mask"]) == site.rank(x) and _keeps_all(site, node):
        return _everywhere(site, node.inputs[0], mask)
    raise RefusalError(f"its updates come from {value.name}, which is not elementwise")


def _keeps_all(site: Site, node: Any) -> bool:
    """Whether it is PyTorch's flattening of the updates, or its cut to the number of places."""
    if is_a(node, "Reshape"):
        return site.rank(node.outputs[0]) == 1
    if not is_a(node, "Slice") or len(node.inputs) < 3 or site.constant(node.inputs[1]).any():
        return False
    source = node.inputs[2]
    while is_a(source.producer(), "Unsqueeze", "Reshape", "Cast"):
        source = source.producer().inputs[0]
    if not is_a(gather := source.producer(), "Gather") or site.constant(gather.inputs[1]).any():
        return False
    shape, steps = gather.inputs[0].producer(), node.inputs[4:]
    return (
        is_a(shape, "Shape")
        and _is_same(site, _mask_of(shape.inputs[0]), site.bindings["mask"])
        and all(step is None or (site.constant(step) == 1).all() for step in steps)
    )


def _of_rows(site: Site, mask: Any) -> Any:
    """Returns the mask of whole rows that PyTorch has expanded to this one, or else this one."""
    if not is_a(expand := mask.producer(), "Expand"):
        return mask
    rows = column = expand.inputs[0]
    while is_a(rows.producer(), "Unsqueeze"):
        rows = rows.producer().inputs[0]
    leading, whole = site.shape(rows), site.shape(mask)
    padded = leading + (1,) * (len(whole) - len(leading))
    return rows if site.shape(column) == padded and whole[: len(leading)] == leading else mask


def replacement(site: Site) -> Outputs:
    op, x, mask = site.op, site.bindings["x"], site.bindings["mask"]
    require(_mask_of(site.node.inputs[1]) is mask, "its indices are not the mask's places")
    require(site.shape(mask) == site.shape(x)[: site.rank(mask)], "the mask has another shape")
    mask = _of_rows(site, mask)
    updates = _everywhere(site, site.bindings["updates"], mask)
    trailing = list(range(site.rank(mask), site.rank(x)))
    if site.dtype(mask) != ir.DataType.BOOL:
        mask = op.Cast(mask, to=ir.DataType.BOOL)
    mask = op.Unsqueeze(mask, axes=trailing) if trailing else mask
    return [op.Where(mask, updates, x)]


RULE = Rule(
    id="masked-assignment",
    title="Write an assignment through a mask as Where",
    operators=["ScatterND"],
    pattern=pattern,
    condition=condition,
    replacement=replacement,
)
