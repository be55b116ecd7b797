"""Shape rules of the operators that compute values, which may themselves become shapes."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from trt_runner.models.onnx.sweep.operation import Operation, Tensor, is_small, rule, static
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


def _divide(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """Divides, with integers rounded toward zero."""
    return a / b if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b


def _of_all(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


_MONOTONIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Max": _of_all(np.maximum),
    "Min": _of_all(np.minimum),
    "Sum": _of_all(np.add),
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Cast": np.asarray,
    "CastLike": lambda a, _: a,
    "Relu": lambda a: np.maximum(a, 0),
    "Log": np.log,
    "Exp": np.exp,
}
"""Their extremes lie at those of their operands."""
_LOGICAL: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_MONOTONIC,
    **_LOGICAL,
    "Abs": np.abs,
    "Mod": np.mod,
    "Pow": np.float_power,
    "Reciprocal": lambda a: 1 / a,
    "Where": np.where,
}


@rule(*_FUNCTIONS)
def _elementwise(op: Operation) -> Tensor:
    kind, operands = op.node.op_type, op.tensors()
    function = _FUNCTIONS[kind]
    if op.attribute("fmod"):
        function = np.fmod
    element_type = operands[-1 if kind in ("Where", "CastLike") else 0].element_type
    element_type = TensorProto.BOOL if kind in _LOGICAL else op.attribute("to", element_type)
    if kind == "CastLike":
        function, operands = np.asarray, operands[:1]
    shape = op.broadcast(*(operand.shape for operand in operands))
    if kind in ("Div", "Mod"):
        by_zero = any_of(equal(size, 0) for size in operands[1].values or () if size is not UNKNOWN)
        op.suspect("nan", by_zero)
    dtype = helper.tensor_dtype_to_np_dtype(element_type or TensorProto.INT64)

    def compute(*sizes: Size) -> Size:
        return apply(lambda *arrays: _stored(function(*arrays), dtype), *sizes)

    elements = [found for operand in operands if (found := operand.elements) is not None]
    if element_type and dtype.kind in "biuf" and len(elements) == len(operands) and is_small(shape):
        places = zip(*(each.ravel() for each in np.broadcast_arrays(*elements)), strict=True)
        return Tensor(shape, tuple(itertools.starmap(compute, places)), element_type)
    factors = (size for each in elements for size in each.flat if isinstance(size, Vector))
    op.suspect(
        "nan", any_of(negated(apply(np.isfinite, size)) for size in factors if size is not UNKNOWN)
    )
    return Tensor(shape, bounds=_bounds(kind, function, operands, element_type))


def _stored(values: Any, dtype: np.dtype[Any]) -> Any:
    """Returns the values as their type rounds them, in the types that Python's numbers have."""
    return np.asarray(values).astype(dtype).astype({"b": bool, "f": float}.get(dtype.kind, int))


def _bounds(
    kind: str, function: Callable[..., Any], operands: Sequence[Tensor], element_type: int
) -> tuple[Size, Size] | None:
    if element_type == TensorProto.BOOL:
        return 0, 1
    if kind == "Where":
        ends = [end for operand in operands[1:] for end in operand.extremes or ()]
        return (minimum(*ends), maximum(*ends)) if ends else None
    extremes = [found for operand in operands if (found := operand.extremes)]
    if len(extremes) < len(operands):
        return None
    if kind == "Abs":
        (low, high), zero = extremes[0], 0
        return maximum(low, zero - high, zero), maximum(zero - low, high)
    if kind == "Mod":
        return 0, where(extremes[0][0] >= 0, minimum(extremes[0][1], extremes[1][1] - 1), 0)
    if kind not in _MONOTONIC:
        return None
    ends = [apply(function, *corner) for corner in set(itertools.product(*extremes))]
    return minimum(*ends), maximum(*ends)


@rule("BitShift BitwiseAnd BitwiseOr BitwiseXor Mean PRelu")
def _broadcasting(op: Operation) -> Tensor:
    return Tensor(op.broadcast(*(operand.shape for operand in op.tensors())))


@rule(
    "Acos Acosh Asin Asinh Atan Atanh Bernoulli BitwiseNot Celu Cos Cosh Elu Erf EyeLike Gelu",
    "HardSigmoid HardSwish Hardmax IsInf IsNaN LRN LeakyRelu LogSoftmax LpNormalization Mish",
    "MeanVarianceNormalization RandomNormalLike RandomUniformLike Selu Shrink Sigmoid Sin Sinh",
    "Softmax Softplus Softsign Swish Tan Tanh ThresholdedRelu Trilu",
)
def _same_shape(op: Operation) -> Tensor:
    return Tensor(op.shape())


@rule("Identity Dropout")
def _identity(op: Operation) -> list[Tensor]:
    return [op.tensor(), Tensor(op.shape())]


@rule("Clip")
def _clip(op: Operation) -> Tensor:
    data, lows, highs = op.tensor(), op.numbers(1, "min"), op.numbers(2, "max")

    def clipped(value: Size) -> Size:
        return minimum(maximum(value, *lows), *highs)

    if data.values is not None:
        return Tensor(data.shape, tuple(map(clipped, data.values)), data.element_type)
    return Tensor(
        data.shape, bounds=data.bounds and (clipped(data.bounds[0]), clipped(data.bounds[1]))
    )


@rule("CumSum")
def _cumulative_sum(op: Operation) -> Tensor:
    data, [axis] = op.tensor(), static(op.numbers(1))
    if not (extremes := data.extremes):
        return Tensor(data.shape)
    fewest = 1 - op.attribute("exclusive", 0)
    ends = [end * terms for end in extremes for terms in (fewest, data.shape[axis] + (fewest - 1))]
    return Tensor(data.shape, bounds=(minimum(*ends), maximum(*ends)))


@rule("Shape")
def _shape(op: Operation) -> Tensor:
    dims = op.shape()[op.attribute("start") : op.attribute("end")]
    return Tensor((len(dims),), dims, TensorProto.INT64)


@rule("Size")
def _size(op: Operation) -> Tensor:
    return Tensor((), (product(op.shape()),), TensorProto.INT64)


@rule("ConstantOfShape")
def _constant_of_shape(op: Operation) -> Tensor:
    shape, value = op.numbers(0), op.attribute("value", numpy_helper.from_array(np.zeros(1, "f")))
    op.require(*(size >= 0 for size in shape))
    one = Tensor((), (numpy_helper.to_array(value).item(),), value.data_type)
    return one.moved(shape, lambda elements: np.broadcast_to(elements, static(shape)))


@rule("Range")
def _range(op: Operation) -> Tensor:
    [start], [limit], [delta] = map(op.numbers, range(3))
    length = apply(
        lambda a, b, step: np.ceil((b - a) / step).clip(0).astype(int), start, limit, delta
    )
    if is_small([length]):
        values = tuple(start + index * delta for index in range(*static([length])))
        return Tensor((length,), values, op.tensor().element_type)
    last = start + (length - 1) * delta
    return Tensor((length,), bounds=(minimum(start, last), maximum(start, last)))


_REDUCTIONS: dict[str, Callable[[Sequence[Size]], Size]] = {
    "ReduceProd": product,
    "ReduceSum": sum,
    "ReduceMax": lambda values: maximum(*values),
    "ReduceMin": lambda values: minimum(*values),
}
_NEED_VALUES = ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceLogSum", "ReduceLogSumExp")


@rule(*_REDUCTIONS, *_NEED_VALUES, "ArgMax ArgMin ReduceL1 ReduceL2 ReduceSumSquare")
def _reduce(op: Operation) -> Tensor:
    kind, data = op.node.op_type, op.tensor()
    axes = [op.axis()] if kind.startswith("Arg") else op.axes(1, len(data.shape))
    axes = axes or ([] if op.attribute("noop_with_empty_axes") else list(range(len(data.shape))))
    if kind in _NEED_VALUES or kind.startswith("Arg"):
        op.suspect("empty", any_of(equal(data.shape[axis], 0) for axis in axes))
    keeps = op.attribute("keepdims", 1)
    shape = tuple(1 if a in axes else n for a, n in enumerate(data.shape) if keeps or a not in axes)
    if kind in _REDUCTIONS and data.values and product(shape) == 1:
        return Tensor(shape, (_REDUCTIONS[kind](data.values),), data.element_type)
    return Tensor(shape)
