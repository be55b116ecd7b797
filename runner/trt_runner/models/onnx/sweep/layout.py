"""Shape rules of the operators that move values: reshaping, joining, cutting and indexing."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.models.onnx.sweep.operation import (
    Operation,
    Tensor,
    UndecidedError,
    is_small,
    rule,
    static,
)
from trt_runner.models.vectors import (
    UNKNOWN,
    Size,
    Vector,
    any_of,
    apply,
    equal,
    maximum,
    minimum,
    negated,
    product,
    where,
)


@rule("Reshape")
def _reshape(op: Operation) -> Tensor:
    target, data = op.numbers(1, "shape"), op.operands[0]
    if data is None:
        data, op.decided = Tensor((UNKNOWN,) * len(target)), False
    for axis, size in enumerate(target):
        if isinstance(size, Vector) and (size.values == -1).any():
            raise UndecidedError
        if not op.attribute("allowzero") and axis < len(data.shape):
            target[axis] = where(equal(size, 0), data.shape[axis], size)
        elif not op.attribute("allowzero"):
            op.require(negated(equal(size, 0)))
    op.require(*(size >= -1 for size in target))
    # What both shapes have cancels, so that the product of all dimensions is seldom needed.
    before, after = list(data.shape), [size for size in target if size != -1]
    shared = [size for size in after if size is not UNKNOWN and (size > 0) is True]
    for size in shared:
        if size in before:
            before.remove(size)
            after.remove(size)
    volume, given = product(before), product(after)
    if -1 not in target:
        op.require(equal(volume, given))
        return data.reshaped(target)
    if empty := equal(given, 0):
        # Of an empty tensor, ONNX Runtime divides the other sizes, but only with `allowzero`.
        op.require(negated(empty) | (equal(volume, 0) if op.attribute("allowzero") else False))
        volume = where(empty, product(maximum(size, 1) for size in before), volume)
        given = product(maximum(size, 1) for size in after)
    op.require(equal(volume % given, 0))
    return data.reshaped([volume // given if size == -1 else size for size in target])


@rule("Flatten")
def _flatten(op: Operation) -> Tensor:
    shape, axis = op.shape(), op.attribute("axis", 1)
    return op.tensor().reshaped([product(shape[:axis]), product(shape[axis:])])


@rule("Squeeze")
def _squeeze(op: Operation) -> Tensor:
    shape = op.shape()
    if not (axes := op.axes(1, len(shape))):
        # TensorRT drops only the axes that are always 1.
        axes = [axis for axis, size in enumerate(shape) if size == 1]
        for size in shape:
            op.suspect("rank", size != 1 and equal(size, 1))
    op.require(*(equal(shape[axis], 1) for axis in axes))
    return op.tensor().reshaped([size for axis, size in enumerate(shape) if axis not in axes])


@rule("Unsqueeze")
def _unsqueeze(op: Operation) -> Tensor:
    shape = list(op.shape())
    for axis in sorted(op.axes(1, len(shape) + len(op.numbers(1, "axes")))):
        shape.insert(axis, 1)
    return op.tensor().reshaped(shape)


@rule("Transpose")
def _transpose(op: Operation) -> Tensor:
    order = op.attribute("perm", range(len(op.shape()))[::-1])
    return op.tensor().moved([op.shape()[axis] for axis in order], lambda a: a.transpose(order))


@rule("Expand")
def _expand(op: Operation) -> Tensor:
    shape = op.broadcast(op.shape(), op.numbers(1))
    op.require(*(size >= 0 for size in shape))
    return op.tensor().moved(shape, lambda elements: np.broadcast_to(elements, static(shape)))


@rule("Tile")
def _tile(op: Operation) -> Tensor:
    repeats = op.numbers(1)
    op.require(*(times >= 0 for times in repeats))
    shape = [size * times for size, times in zip(op.shape(), repeats, strict=True)]
    return op.tensor().moved(shape, lambda elements: np.tile(elements, static(repeats)))


def _with(shape: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


@rule("Concat")
def _concat(op: Operation) -> Tensor:
    parts, axis = op.tensors(), op.axis()
    for part in parts[1:]:
        op.require_equal(_with(parts[0].shape, axis, 0), _with(part.shape, axis, 0))
    shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    if is_small(shape) and (known := [part for part in parts if part.values is not None]):
        # One size that data decides leaves the others known.
        pieces = [np.array(op.numbers(i), object) for i in range(len(parts))]
        shaped = [piece.reshape(static(p.shape)) for piece, p in zip(pieces, parts, strict=True)]
        return Tensor(shape, tuple(np.concatenate(shaped, axis).ravel()), known[0].element_type)
    ends = [end for part in parts for end in part.extremes or ()]
    return Tensor(shape, bounds=(minimum(*ends), maximum(*ends)) if ends else None)


@rule("Split")
def _split(op: Operation) -> list[Tensor]:
    data, axis, count = op.tensor(), op.axis(), len(op.node.output)
    whole = data.shape[axis]
    if not (sizes := op.numbers(1, "split")):
        each = (whole + (count - 1)) // count
        last = whole - each * (count - 1)
        op.require(last >= 0 if op.attribute("num_outputs") else equal(last, each))
        sizes = [*[each] * (count - 1), last]
    op.require(equal(sum(sizes), whole), *(size >= 0 for size in sizes))

    def part(size: Size, end: Size) -> Tensor:
        def cut(elements: NDArray[Any]) -> Any:
            return elements.take(np.arange(*static([end - size, end])), axis)

        return data.moved(_with(data.shape, axis, size), cut)

    return list(map(part, sizes, itertools.accumulate(sizes)))


def _slice_length(size: Any, start: Any, end: Any, step: Any) -> Any:
    # Exporters write "to the end" as the largest integer, to which nothing can be added.
    start, end, step = (np.clip(each, -(2**40), 2**40) for each in (start, end, step))
    start, end = (np.where(each < 0, each + size, each) for each in (start, end))
    back = (step < 0).astype(int)
    start, end = np.clip(start, 0, size - back), np.clip(end, -back, size - back)
    return np.maximum(-((start - end) // step), 0)


@rule("Slice")
def _slice(op: Operation) -> Tensor:
    data, starts, ends = op.tensor(), op.numbers(1, "starts"), op.numbers(2, "ends")
    axes = op.axes(3, len(data.shape)) or range(len(starts))
    cuts = dict(
        zip(axes, zip(starts, ends, op.numbers(4) or [1] * len(starts), strict=True), strict=True)
    )
    shape = [
        apply(_slice_length, n, *cuts[a]) if a in cuts else n for a, n in enumerate(data.shape)
    ]

    def cut(elements: NDArray[Any]) -> Any:
        return elements[
            tuple(slice(*static(cuts.get(a, [0, n]))) for a, n in enumerate(data.shape))
        ]

    return data.moved(shape, cut)


@rule("Pad")
def _pad(op: Operation) -> Tensor:
    shape, pads, mode = list(op.shape()), op.numbers(1, "pads"), op.attribute("mode", b"constant")
    axes = op.axes(3, len(shape)) or range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode != b"constant":
            widest = maximum(before, after)
            op.require((widest <= 0) | (shape[axis] > (widest if mode == b"reflect" else 0)))
        shape[axis] = shape[axis] + before + after
        op.require(shape[axis] >= 0)
    return Tensor(tuple(shape))


def _require_inside(op: Operation, indices: Tensor, sizes: Sequence[Size]) -> None:
    """Suspects indices past ``sizes``, through which the last axis of ``indices`` runs."""
    ranges = [indices.bounds] if indices.bounds and len(sizes) == 1 else []
    ranges += [(value, value) for value in indices.values or ()]
    pairs = zip(ranges, itertools.cycle(sizes))
    outside = any_of((high >= size) | (low + size < 0) for (low, high), size in pairs)
    if outside is not False:
        op.suspect("index", outside & negated(any_of(equal(size, 0) for size in indices.shape)))


def _choose(index: Any, *values: Any) -> Any:
    return np.select([index % len(values) == place for place in range(len(values))], values)


@rule("Gather")
def _gather(op: Operation) -> Tensor:
    data, indices, axis = op.tensor(), op.tensor(1), op.axis()
    _require_inside(op, indices, [data.shape[axis]])
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    if data.values is None or indices.values is None or not is_small(shape):
        return Tensor(shape)
    if any(isinstance(index, Vector) for index in indices.values):
        if len(data.shape) > 1:
            return Tensor(shape)
        chosen = (apply(_choose, index, *data.values) for index in indices.values)
        return Tensor(shape, tuple(chosen), data.element_type)
    return data.moved(shape, lambda elements: elements.take(static(op.numbers(1)), axis))


@rule("GatherElements ScatterElements Scatter")
def _by_elements(op: Operation) -> Tensor:
    data, indices, axis = op.shape(), op.tensor(1), op.axis()
    _require_inside(op, indices, [data[axis]])
    others = zip(_with(indices.shape, axis, 0), data, strict=True)
    op.require(*(own <= size for own, size in others))
    if op.node.op_type == "GatherElements":
        return Tensor(indices.shape)
    op.require_equal(indices.shape, op.shape(2))
    return Tensor(data)


@rule("GatherND ScatterND")
def _by_coordinates(op: Operation) -> Tensor:
    data, scatters = op.shape(), op.node.op_type == "ScatterND"
    if scatters and None in op.operands:
        op.decided = False
        return Tensor(data)
    indices, shared = op.tensor(1), op.attribute("batch_dims", 0)
    [depth] = static(indices.shape[-1:])
    op.require_equal(data[:shared], indices.shape[:shared])
    _require_inside(op, indices, data[shared : shared + depth])
    picked = (*indices.shape[:-1], *data[shared + depth :])
    if scatters:
        op.require_equal(picked, op.shape(2))
    return Tensor(data if scatters else picked)


@rule("OneHot")
def _one_hot(op: Operation) -> Tensor:
    shape, [depth] = list(op.shape()), op.numbers(1)
    op.require(depth > 0)
    place = range(len(shape) + 1)[op.attribute("axis", -1)]
    shape.insert(place, apply(lambda size: size.astype(int), depth))
    return Tensor(tuple(shape))


@rule("TopK")
def _top_k(op: Operation) -> list[Tensor]:
    axis, [k] = op.axis(-1), op.numbers(1, "k")
    op.require(k <= op.shape()[axis], k >= 0)
    return [Tensor(_with(op.shape(), axis, k))] * 2


@rule("DepthToSpace")
def _depth_to_space(op: Operation) -> Tensor:
    (batch, channels, height, width), block = op.shape(), op.attribute("blocksize")
    op.require(equal(channels % block**2, 0))
    return Tensor((batch, channels // block**2, height * block, width * block))


@rule("SpaceToDepth")
def _space_to_depth(op: Operation) -> Tensor:
    (batch, channels, height, width), block = op.shape(), op.attribute("blocksize")
    op.require(equal(height % block, 0), equal(width % block, 0))
    return Tensor((batch, channels * block**2, height // block, width // block))
