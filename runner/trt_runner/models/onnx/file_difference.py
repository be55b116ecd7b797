"""Tells how two ONNX files differ, apart from names, metadata and their weights' last digits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, helper
from onnx.external_data_helper import uses_external_data

from trt_runner.isolation.paths import inside
from trt_runner.models.files import WEIGHT_ATOL, WEIGHT_RTOL
from trt_runner.models.onnx.weights import place_of, read_model, values_of


def difference(first: Path, second: Path) -> str:
    """Returns what differs, as in "its weights". Empty if nothing is seen to."""
    try:
        ours, theirs = read_model(first), read_model(second)
    except (DecodeError, OSError, ValueError):
        return "its content"
    if _interface(ours) != _interface(theirs):
        return "its inputs or outputs"
    weights: tuple[list[TensorProto], list[TensorProto]] = ([], [])
    if list(_nodes(ours.graph, {}, weights[0])) != list(_nodes(theirs.graph, {}, weights[1])):
        return "its nodes"
    for pair in zip(*weights, strict=True):
        one, other = _values(pair[0], first.parent), _values(pair[1], second.parent)
        if one is not None and other is not None and not _close(one, other):
            return "its weights"
    return ""


def _interface(model: ModelProto) -> list[object]:
    return [
        (value.name, kind.elem_type, [dim.dim_value for dim in kind.shape.dim])
        for value in (*model.graph.input, *model.graph.output)
        if (kind := value.type.tensor_type) is not None
    ]


def _nodes(
    graph: GraphProto, outer: dict[str, int], weights: list[TensorProto]
) -> Iterator[object]:
    """Yields the graph with numbers for names, and adds its tensors to ``weights`` as it goes."""
    stored, numbers = {tensor.name: tensor for tensor in graph.initializer}, dict(outer)

    def weight(tensor: TensorProto) -> object:
        weights.append(tensor)
        return tensor.data_type, tuple(tensor.dims)

    def number(name: str) -> object:
        return weight(stored[name]) if name in stored else numbers.setdefault(name, len(numbers))

    def content(value: Any) -> object:
        if isinstance(value, GraphProto):
            return list(_nodes(value, numbers, weights))
        return weight(value) if isinstance(value, TensorProto) else value

    yield [number(value.name) for value in graph.input]
    for node in graph.node:
        attributes = sorted(node.attribute, key=lambda attribute: attribute.name)
        settings = [(each.name, content(helper.get_attribute_value(each))) for each in attributes]
        yield node.op_type, settings, [number(name) for name in (*node.input, *node.output)]
    yield [number(value.name) for value in graph.output]


def _values(tensor: TensorProto, folder: Path) -> np.ndarray | None:
    try:
        if uses_external_data(tensor) and not inside(folder, folder / place_of(tensor)[0]):
            return None
        return values_of(tensor, folder)
    except (OSError, ValueError):
        return None


def _close(one: np.ndarray, other: np.ndarray) -> bool:
    if one.dtype.kind == "f":
        return bool(np.allclose(one, other, WEIGHT_RTOL, WEIGHT_ATOL, equal_nan=True))
    return bool(np.array_equal(one, other))
