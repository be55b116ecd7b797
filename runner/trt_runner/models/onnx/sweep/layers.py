"""Shape rules of the layers of a network: products, convolutions, pooling, norms and recurrence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trt_runner.models.onnx.sweep.operation import Operation, Tensor, UndecidedError, rule, static
from trt_runner.models.sweep import Dims
from trt_runner.models.vectors import Size, any_of, apply, equal, negated, product


def _weights(op: Operation) -> Dims:
    return op.shape(3 if op.node.op_type.startswith("QLinear") else 1)


@rule("MatMul MatMulInteger QLinearMatMul")
def _matmul(op: Operation) -> Tensor:
    left, right = op.shape(), _weights(op)
    op.require(equal(left[-1], right[-2:][0]))
    columns = right[-1:] if len(right) > 1 else ()
    return Tensor((*op.broadcast(left[:-2], right[:-2]), *left[-2:-1], *columns))


@rule("Gemm")
def _gemm(op: Operation) -> Tensor:
    rows, inner = op.shape()[:: -1 if op.attribute("transA") else 1]
    other, columns = op.shape(1)[:: -1 if op.attribute("transB") else 1]
    op.require(equal(inner, other))
    _require_broadcast_to(op, (rows, columns), [2])
    return Tensor((rows, columns))


def _require_broadcast_to(op: Operation, shape: Dims, operands: Sequence[int]) -> None:
    for index in filter(op.has, operands):
        pairs = zip(op.shape(index)[::-1], shape[::-1], strict=False)
        op.require(*(own == 1 or equal(own, 1) | equal(own, size) for own, size in pairs))


@rule("Einsum")
def _einsum(op: Operation) -> Tensor:
    given, arrow, wanted = op.attribute("equation").decode().replace(" ", "").partition("->")
    sizes: dict[str, Dims] = {}
    for term, operand in zip(given.split(","), op.tensors(), strict=True):
        dims = list(operand.shape)
        for letter in term.replace("...", "."):
            length = len(operand.shape) - len(term) + 3 if letter == "." else 1
            sizes[letter] = op.broadcast(sizes.get(letter, ()), dims[:length])
            del dims[:length]
    if not arrow:
        wanted = "." + "".join(sorted(c for c in sizes if c != "." and given.count(c) == 1))
    return Tensor(tuple(n for letter in wanted.replace("...", ".") for n in sizes.get(letter, ())))


def _windows(op: Operation, kernel: Sequence[Size]) -> Iterator[tuple[Size, Size, int, int, int]]:
    """Yields each spatial axis: its size, the window's reach and stride, and its two pads."""
    sizes = op.shape()[2:]
    strides, dilations = (op.attribute(n) or [1] * len(sizes) for n in ("strides", "dilations"))
    pads = op.attribute("pads") or [0] * 2 * len(sizes)
    for axis, (size, width) in enumerate(zip(sizes, kernel, strict=True)):
        reach = (width - 1) * dilations[axis] + 1
        yield size, reach, strides[axis], pads[axis], pads[axis + len(sizes)]


def _pads_to_fit(op: Operation) -> bool:
    return bool(op.attribute("auto_pad", b"").startswith(b"SAME"))


def _slide(op: Operation, kernel: Sequence[Size]) -> Iterator[Size]:
    """Yields the number of windows along each spatial axis."""
    for size, reach, stride, before, after in _windows(op, kernel):
        if _pads_to_fit(op):
            yield (size + (stride - 1)) // stride
            continue
        room = size + (before + after - reach)
        if not op.attribute("ceil_mode"):
            op.require(room >= 0)
            yield room // stride + 1
            continue
        op.require(room > -stride)
        rounded_up = (room + (stride - 1)) // stride + 1
        # TensorRT keeps a last window that starts in the padding.
        in_padding = (rounded_up - 1) * stride >= size + before
        op.suspect("window", in_padding)
        yield rounded_up - in_padding


@rule("Conv ConvInteger QLinearConv")
def _conv(op: Operation) -> Tensor:
    (batch, channels, *_), (filters, each, *kernel) = op.shape(), _weights(op)
    op.require(equal(channels, each * op.attribute("group", 1)))
    return Tensor((batch, filters, *_slide(op, kernel)))


@rule("MaxPool AveragePool LpPool")
def _pool(op: Operation) -> list[Tensor]:
    op.require(*(size > 0 for size in op.shape()[1:]))
    return [Tensor((*op.shape()[:2], *_slide(op, op.attribute("kernel_shape"))))] * 2


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(op: Operation) -> Tensor:
    op.require(*(size > 0 for size in op.shape()[1:]))
    return Tensor((*op.shape()[:2], *(1 for _ in op.shape()[2:])))


@rule("ConvTranspose")
def _conv_transpose(op: Operation) -> Tensor:
    (batch, channels, *_), (expected, each, *kernel) = op.shape(), op.shape(1)
    if op.attribute("output_shape"):
        raise UndecidedError
    extras = op.attribute("output_padding") or [0] * len(kernel)
    sizes = [
        size * stride if _pads_to_fit(op) else (size - 1) * stride + reach + (extra - low - high)
        for (size, reach, stride, low, high), extra in zip(
            _windows(op, kernel), extras, strict=True
        )
    ]
    op.require(equal(channels, expected), *(size > 0 for size in (*op.shape()[2:], *sizes)))
    return Tensor((batch, each * op.attribute("group", 1), *sizes))


def _scaled(size: Any, scale: Any) -> Any:
    return (size.astype(np.float32) * scale.astype(np.float32)).astype(int)


@rule("Resize Upsample")
def _resize(op: Operation) -> Tensor:
    shape = list(op.shape())
    if op.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        raise UndecidedError
    axes = op.attribute("axes", range(len(shape)))
    if not (sizes := op.numbers(3)):
        scales = op.numbers(2 if op.opset > 10 else 1, "scales")
        op.require(*(scale > 0 for scale in scales))
        sizes = [apply(_scaled, shape[a], scale) for a, scale in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, sizes, strict=True):
        op.require(size >= 0, (shape[axis] > 0) | equal(size, 0))
        shape[axis] = size
    return Tensor(tuple(shape))


@rule("GridSample")
def _grid_sample(op: Operation) -> Tensor:
    (batch, channels, *_), (grids, *sizes, _) = op.shape(), op.shape(1)
    op.require(equal(batch, grids))
    return Tensor((batch, channels, *sizes))


@rule("RoiAlign")
def _roi_align(op: Operation) -> Tensor:
    op.require_equal(op.shape(1), (*op.shape(2), 4))
    sides = (op.attribute(f"output_{side}", 1) for side in ("height", "width"))
    return Tensor((op.shape(1)[0], op.shape()[1], *sides))


@rule("BatchNormalization InstanceNormalization")
def _per_channel(op: Operation) -> list[Tensor]:
    for each in op.tensors()[1:]:
        op.require_equal(op.shape()[1:2] or (1,), each.shape)
    return [Tensor(op.shape()), *[Tensor(op.shape(1))] * 4]


@rule("GroupNormalization")
def _group_norm(op: Operation) -> Tensor:
    groups, channels = op.attribute("num_groups"), op.shape()[1]
    op.require(equal(channels % groups, 0), op.opset < 21 or equal(channels, op.shape(1)[0]))
    return Tensor(op.shape())


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(op: Operation) -> list[Tensor]:
    shape, axis = op.shape(), op.axis(-1)
    _require_broadcast_to(op, shape, [1, 2])
    op.require(negated(any_of(equal(size, 0) for size in shape[axis:])))
    return [Tensor(shape), *[Tensor((*shape[:axis], *(1 for _ in shape[axis:])))] * 2]


@rule("QuantizeLinear DequantizeLinear")
def _quantize(op: Operation) -> Tensor:
    if op.attribute("block_size"):
        static(op.shape())
    elif product(op.shape(1)) != 1:
        op.require_equal([op.shape()[op.axis(1)]], op.shape(1))
    return Tensor(op.shape())


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(op: Operation) -> list[Tensor]:
    return [Tensor(op.shape()), Tensor(()), Tensor(())]


@rule("LSTM GRU RNN")
def _recurrent(op: Operation) -> list[Tensor]:
    if op.attribute("layout"):
        raise UndecidedError
    (steps, batch, width), (directions, _, expected) = op.shape(), op.shape(1)
    state = directions, batch, op.shape(2)[2]
    op.require(equal(width, expected), steps > 0)
    for index in filter(op.has, (4, 5, 6)):
        op.require_equal(op.shape(index), (batch,) if index == 4 else state)
    return [Tensor((steps, *state)), Tensor(state), Tensor(state)]


@rule("STFT")
def _stft(op: Operation) -> Tensor:
    (batch, length, *_), [step] = op.shape(), op.numbers(1)
    [frame] = op.shape(2) if op.has(2) else op.numbers(3)
    op.require(length >= frame)
    bins = frame // 2 + 1 if op.attribute("onesided", 1) else frame
    return Tensor((batch, (length - frame) // step + 1, bins, 2))
