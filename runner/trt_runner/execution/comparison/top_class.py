"""How often two models predict the same class."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Graph

_SCORES = re.compile(r"logit|prob|score|class|label|pred(?!.*(box|mask|depth|noise))", re.I)
_IMAGE_RANK = 4


def predicts_classes(spec: TensorSpec, graph: Graph) -> bool:
    """Whether an output's name or last node says that it scores classes, unlike an embedding."""
    operator = _last_operator(spec, graph)
    if operator == "TopK":
        # Its values are sorted, so the first is always the largest.
        return "int" in spec.dtype
    return operator in ("Softmax", "LogSoftmax", "ArgMax") or bool(_SCORES.search(spec.name))


def agreements(
    spec: TensorSpec,
    graph: Graph,
    actual: NDArray[Any],
    expected: NDArray[Any],
    tolerance: Tolerance,
) -> NDArray[np.bool_]:
    """Returns, for each prediction, whether its class is the reference's or ties with that."""
    operator = _last_operator(spec, graph)
    if expected.dtype.kind != "f" and "float" not in spec.dtype:
        same = np.asarray(actual == expected)
        return same[..., 0] if operator == "TopK" else same
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    axis = _class_axis(expected.shape)
    one_score = expected.ndim == 1 and not all(isinstance(dim, int) for dim in spec.true_dims)
    if expected.ndim == 0 or one_score or expected.shape[axis] == 1:
        threshold = 0.5 if operator in ("Sigmoid", "Softmax") or "prob" in spec.name.lower() else 0
        tied = np.abs(expected - threshold) <= tolerance.of(expected)
        return np.asarray(((actual > threshold) == (expected > threshold)) | tied)
    chosen = np.expand_dims(actual.argmax(axis), axis)
    best = expected.max(axis, keepdims=True)
    near = best - np.take_along_axis(expected, chosen, axis) <= tolerance.of(best)
    return np.asarray(near & ~np.isnan(actual).any(axis, keepdims=True))


def _class_axis(shape: tuple[int, ...]) -> int:
    """Returns the last axis, except for a map of classes that is laid out as NCHW."""
    if len(shape) < _IMAGE_RANK:
        return -1
    channels_last = shape[1] == shape[2] != shape[-1] or 2 * shape[-1] < min(shape[1:-1])
    return -1 if channels_last and shape[-1] > 1 else 1


def _last_operator(spec: TensorSpec, graph: Graph) -> str:
    producers = graph.flow.producing_operators(spec.name)
    return next(iter(producers)) if len(producers) == 1 else ""
