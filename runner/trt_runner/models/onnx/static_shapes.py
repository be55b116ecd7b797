"""Each tensor's shape for one shape of the inputs, without running the model."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.onnx.working_graph import WorkingGraph


def static_graph(
    working: WorkingGraph, shapes: Mapping[str, Sequence[int]], values: Mapping[str, Sequence[int]]
) -> SimpleNamespace:
    found = at_one_shape(working, shapes, values).static_shapes
    return SimpleNamespace(
        tensors={
            name: SimpleNamespace(shape=shape, bytes=working.bytes_of(name, shape))
            for name, shape in found.items()
        }
    )
