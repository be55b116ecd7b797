"""Writes the standard nodes that take another node's place."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from trt_runner.models.onnx import walk

_END = 2**62


class Emitter:
    def __init__(self, prefix: str, opset: int) -> None:
        """Each new node and tensor is named by ``prefix`` and a number."""
        self.nodes: list[NodeProto] = []
        self._prefix, self.opset = prefix, opset

    def __call__(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def floats(self, values: ArrayLike) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(values, np.float32)))

    def integers(self, values: ArrayLike) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def as_float(self, tensor: str) -> str:
        return self("Cast", tensor, to=TensorProto.FLOAT)

    def cut(self, vector: str, start: int, end: int = _END) -> str:
        return self("Slice", vector, self.integers([start]), self.integers([end]))

    def repeated(self, table: ArrayLike, shape: str) -> str:
        """Emits a float tensor of that shape, filled with a table's values over and over."""
        size = self("Reshape", self("Size", self("ConstantOfShape", shape)), self.integers([1]))
        times = self("Add", self("Div", size, self.integers([np.size(table)])), self.integers([1]))
        flat = self("Slice", self("Tile", self.floats(table), times), self.integers([0]), size)
        # Reshape copies an axis of size zero from its operand, which must so have the same ones.
        ones = self("Cast", self("Cast", shape, to=TensorProto.BOOL), to=TensorProto.INT64)
        return self("Reshape", self("Expand", flat, self("Concat", ones, size, axis=0)), shape)

    def largest(self, tensor: str, axis: int) -> str:
        if self.opset < 18:
            return self("ReduceMax", tensor, axes=[axis], keepdims=0)
        return self("ReduceMax", tensor, self.integers([axis]), keepdims=0)


def rewritten(
    model: ModelProto, purpose: str, replace: Callable[[NodeProto, Emitter], object]
) -> ModelProto:
    """Returns a copy in which each node gives way to those that ``replace`` emits, if any.

    Their names start with the node's own, which ``purpose`` follows.
    """
    model, opset = walk.copy_of(model), walk.opset(model)
    # Setting a graph's nodes copies their subgraphs, so those come first.
    for graph in reversed(list(walk.all_graphs(model.graph))):
        nodes = []
        for node in graph.node:
            replace(node, emit := Emitter(node.name + purpose, opset))
            nodes += emit.nodes or [node]
        walk.set_nodes(graph, nodes)
    return model
