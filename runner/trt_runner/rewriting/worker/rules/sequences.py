"""Sequences of tensors, which TensorRT lacks. Each reader gets the tensors themselves."""

from typing import Any

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, is_a, require

_MOST_ITEMS = 1024
_EDITS = ("SequenceInsert", "SequenceErase", "Identity")


def _history(sequence: Any) -> list[Any]:
    """Returns the node that made a sequence, followed by each one that edited it."""
    nodes = [sequence.producer()]
    while is_a(nodes[-1], *_EDITS):
        nodes.append(nodes[-1].inputs[0].producer())
    made = is_a(nodes[-1], "SequenceEmpty", "SequenceConstruct", "SplitToSequence")
    require(made, "its sequence comes from an input, a Loop or an If")
    return nodes[::-1]


def _operands(split: Site) -> list[Any]:
    """Returns a SplitToSequence's tensor and sizes. PyTorch's ``unbind`` gives 1 to mean none."""
    x, sizes = split.inputs(2)
    stored = None if sizes is None else split.known.constant(sizes)
    return [x, None if stored is not None and stored.tolist() == 1 else sizes]


def _count(split: Site) -> Any:
    """Returns the number of a SplitToSequence's parts, as a tensor of one element."""
    op, (x, sizes) = split.op, _operands(split)
    if sizes is not None and split.rank(sizes):
        return op.Shape(sizes)
    size = op.size(x, split.attribute("axis", 0))
    return (
        size
        if sizes is None
        else op.Div(op.Add(size, op.Sub(_wide(op, sizes), 1)), _wide(op, sizes))
    )


def _wide(op: Any, value: Any) -> Any:
    return op.Cast(value, to=ir.DataType.INT64)


def _part(split: Site, index: Any) -> Any:
    op, (x, sizes), axis = split.op, _operands(split), split.attribute("axis", 0)
    if sizes is None:
        return op.Gather(
            x, op.Reshape(index, [1]) if split.attribute("keepdims", 1) else index, axis=axis
        )
    index, sizes = _wide(op, op.Reshape(index, [1])), _wide(op, sizes)
    if split.rank(_operands(split)[1]):
        start, size = op.ReduceSum(op.Slice(sizes, [0], index, [0])), op.Gather(sizes, index)
    else:
        start, size = (
            op.Mul(op.Where(op.Less(index, 0), op.Add(index, _count(split)), index), sizes),
            sizes,
        )
    return op.Slice(x, start, op.Add(start, size), [axis])


def _parts(split: Site) -> list[Any]:
    x, sizes = _operands(split)
    if sizes is not None and split.rank(sizes):
        number = split.static_size(sizes, 0)
    else:
        each = 1 if sizes is None else split.constant(sizes).item()
        number = -(-split.static_size(x, split.attribute("axis", 0)) // each)
    require(number <= _MOST_ITEMS, f"its sequence has more than {_MOST_ITEMS} items")
    return [_part(split, index) for index in range(number)]


def _items(site: Site, first: Any, *edits: Any) -> list[Any]:
    items = _parts(site.at(first)) if is_a(first, "SplitToSequence") else list(first.inputs)
    for edit in map(site.at, edits):
        _, second, third = edit.inputs(3)
        if is_a(edit.node, "SequenceInsert"):
            items.insert(len(items) if third is None else site.constant(third).item(), second)
        elif is_a(edit.node, "SequenceErase"):
            del items[_place(site, second, items)]
    return items


def _place(site: Site, index: Any, items: list[Any]) -> int:
    place: int = -1 if index is None else site.constant(index).item()
    require(-len(items) <= place < len(items), "its sequence has no such item")
    return place


def _joined_rows(site: Site, x: Any) -> Any:
    """Returns the ConcatFromSequence of a tensor's rows, however many there are."""
    op, axis, stacks = site.op, site.attribute("axis"), site.attribute("new_axis")
    if axis == 0 and stacks:
        return x
    rank = site.rank(x)
    axis %= rank if stacks else rank - 1
    moved = op.Transpose(x, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank)])
    if stacks:
        return moved
    later = op.Slice(op.Shape(moved), [axis + 2], [rank], [0])
    return op.Reshape(moved, op.Concat([0] * axis + [-1], later, axis=0))


def replacement(site: Site) -> Outputs:
    op, (sequence, index) = site.op, site.inputs(2)
    first, *edits = (node for node in _history(sequence) if not is_a(node, "Identity"))
    split = site.at(first) if is_a(first, "SplitToSequence") and not edits else None
    if is_a(site.node, "SequenceLength"):
        return [
            op.Squeeze(_count(split), axes=[0])
            if split
            else op.value(len(_items(site, first, *edits)))
        ]
    if is_a(site.node, "SequenceAt"):
        if split:
            return [_part(split, index)]
        items = _items(site, first, *edits)
        return [items[_place(site, index, items)]]
    if (
        split
        and _operands(split)[1] is None
        and not split.attribute("axis")
        and not split.attribute("keepdims", 1)
    ):
        return [_joined_rows(site, first.inputs[0])]
    axis, items = site.attribute("axis"), _items(site, first, *edits)
    if site.attribute("new_axis"):
        items = [op.Unsqueeze(item, axes=[axis]) for item in items]
    return [op.Concat(*items, axis=axis)]


def condition(site: Site) -> bool:
    site.matched += _history(site.inputs(1)[0])
    return True


RULE = Rule(
    id="sequence",
    title="Read a sequence's tensors directly",
    operators=["SequenceAt", "SequenceLength", "ConcatFromSequence"],
    condition=condition,
    replacement=replacement,
)
