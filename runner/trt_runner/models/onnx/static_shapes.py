"""Each tensor's shape for one shape of the inputs, without running the model."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import TensorProto

from trt_runner.models.onnx.sweep.operation import static
from trt_runner.models.onnx.sweep.propagation import Propagation
from trt_runner.models.onnx.weights import byte_size
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.models.vectors import UNKNOWN


@dataclass(frozen=True)
class StaticTensor:
    element_type: int
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        # Past a plugin a type may be unknown, and is then counted as the smallest.
        data_type = self.element_type or TensorProto.UINT8
        return byte_size(TensorProto(data_type=data_type, dims=self.shape))


@dataclass(frozen=True)
class StaticGraph:
    tensors: Mapping[str, StaticTensor]
    """It lacks those in a Loop, and those whose shape depends on data, or on a plugin whose outputs
    have no declared shape."""
    values: Mapping[str, list[int]]
    """Of the small tensors that depend on no data, flattened."""


def static_graph(
    working: WorkingGraph, shapes: Mapping[str, Sequence[int]], values: Mapping[str, Sequence[int]]
) -> StaticGraph:
    """``values`` are those of the shape inputs."""
    given = [(name, tuple(shape), tuple(values.get(name, ()))) for name, shape in shapes.items()]
    return _static_graph(working, tuple(given))


# Several suites ask for the same corners of a profile.
@functools.lru_cache(maxsize=4)
def _static_graph(
    working: WorkingGraph, inputs: tuple[tuple[str, tuple[int, ...], tuple[int, ...]], ...]
) -> StaticGraph:
    shapes = {name: shape for name, shape, _ in inputs}
    values = {name: own for name, _, own in inputs}
    found = Propagation(working, shapes, values, {}).tensors
    return StaticGraph(
        {
            name: StaticTensor(working.element_type(name), tuple(static(tensor.shape)))
            for name, tensor in found.items()
            if UNKNOWN not in tensor.shape
        },
        {
            name: static(tensor.values)
            for name, tensor in found.items()
            if tensor.values is not None and UNKNOWN not in tensor.values
        },
    )
