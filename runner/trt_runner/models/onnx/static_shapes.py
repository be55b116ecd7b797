"""Works out each tensor's shape for given input shapes, without running the model.

ONNX's own inference follows few values, and loses most shapes after a computed Reshape. Here the
small tensors that follow from shapes and constants are computed too.
"""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.weights import byte_size
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard

_SMALL = 64


@dataclass(frozen=True)
class StaticTensor:
    element_type: int
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return byte_size(TensorProto(data_type=self.element_type, dims=self.shape))


@dataclass(frozen=True)
class StaticGraph:
    tensors: Mapping[str, StaticTensor]
    """It lacks those in a Loop, and those whose shape depends on data, or on a plugin whose outputs
    have no declared shape."""
    values: Mapping[str, TensorProto]
    """Of the small tensors that depend on no data."""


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
    inference = _Inference(working)
    types = {given.name: given.type.tensor_type.elem_type for given in working.model.graph.input}
    for name, shape, values in inputs:
        if element_type := types.get(name):
            inference.types[name] = helper.make_tensor_type_proto(element_type, shape)
            if len(values) == math.prod(shape) > 0:
                value = np.array(values, helper.tensor_dtype_to_np_dtype(element_type))
                inference.values[name] = numpy_helper.from_array(value.reshape(shape))
    inference.follow(working.model.graph)
    tensors = {name: found for name in inference.types if (found := inference.static(name))}
    return StaticGraph(tensors, inference.values)


class _Inference:
    def __init__(self, working: WorkingGraph) -> None:
        self._model = working.model
        self._opset = walk.opset(working.model)
        # The working graph keeps only what the file declares for a custom operator's outputs.
        self.types = {value.name: value.type for value in working.model.graph.value_info}
        self.values: dict[str, TensorProto] = {}
        self._answers: dict[Hashable, list[tuple[TypeProto | None, TensorProto | None]]] = {}
        for name, tensor in working.constants.items():
            self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            if math.prod(tensor.dims) <= _SMALL and not uses_external_data(tensor):
                self.values[name] = tensor

    def static(self, name: str) -> StaticTensor | None:
        tensor = self.types.get(name, TypeProto()).tensor_type
        sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
        known = tensor.elem_type and tensor.HasField("shape") and min(sizes, default=0) >= 0
        return StaticTensor(tensor.elem_type, tuple(sizes)) if known else None

    def follow(self, graph: GraphProto) -> None:
        for node in graph.node:
            if node.op_type == "If":
                self._follow_branches(node)
            elif is_standard(node) and not all(name in self.types for name in node.output):
                self._deduce(node)

    def _deduce(self, node: NodeProto) -> None:
        """The layers of a model are alike, so most nodes repeat an earlier one."""
        read = walk.reads(node)
        if not all(name in self.types for name in read):
            return
        question = (
            node.op_type,
            tuple(attribute.SerializeToString() for attribute in node.attribute),
            tuple(map(bool, node.output)),
            tuple(name and read.index(name) for name in node.input),
            tuple(map(self._all_about, read)),
        )
        if question not in self._answers:
            self._infer(node, read)
            self._compute(node, read)
            self._answers[question] = [(self.types.get(n), self.values.get(n)) for n in node.output]
        for name, (kind, value) in zip(node.output, self._answers[question], strict=True):
            if kind is not None:
                self.types[name] = kind
            if value is not None:
                self.values[name] = value

    def _all_about(self, name: str) -> Hashable:
        value = self.values.get(name)
        content = None if value is None else value.raw_data or value.SerializeToString()
        return self.types[name].SerializeToString(), content

    def _follow_branches(self, node: NodeProto) -> None:
        branches = [walk.attribute(node, name) for name in ("else_branch", "then_branch")]
        if (condition := self.values.get(node.input[0])) is not None:
            branches = [branches[bool(numpy_helper.to_array(condition).any())]]
        for branch in branches:
            self.follow(branch)
        for name, *made in zip(node.output, *(branch.output for branch in branches), strict=False):
            if len({self.static(value.name) for value in made}) == 1 and made[0].name in self.types:
                self.types[name] = self.types[made[0].name]

    def _infer(self, node: NodeProto, read: list[str]) -> None:
        try:
            self.types |= onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self._opset),
                node,
                {name: self.types[name] for name in read},
                {name: self.values[name] for name in read if name in self.values},
                opset_imports=list(self._model.opset_import),
            )
        except (
            onnx.shape_inference.InferenceError,
            onnx.checker.ValidationError,
            onnx.defs.SchemaError,
            RuntimeError,
            ValueError,
        ):
            return  # The shapes suite reports a node that fails at this shape.

    def _compute(self, node: NodeProto, read: list[str]) -> None:
        if node.op_type in ("Shape", "Size"):
            if source := self.static(node.input[0]):
                part = slice(walk.attribute(node, "start"), walk.attribute(node, "end"))
                value = source.shape[part] if node.op_type == "Shape" else source.elements
                self.values[node.output[0]] = numpy_helper.from_array(np.array(value, np.int64))
        elif all(name in self.values for name in read) and all(
            output and output.elements <= _SMALL for output in map(self.static, node.output)
        ):
            self.values.update(zip(node.output, self._run(node), strict=False))

    def _run(self, node: NodeProto) -> list[TensorProto]:
        """Without its names, a node is the same in each layer, and so runs once."""
        alone = NodeProto(op_type=node.op_type, attribute=node.attribute)
        graph = GraphProto(name="shape")
        for index, name in enumerate(node.input):
            alone.input.append(name and f"in{index}")
            if name:
                graph.initializer.append(self.values[name])
                graph.initializer[-1].name = alone.input[-1]
        for index in range(len(node.output)):
            alone.output.append(graph.output.add(name=f"out{index}").name)
        graph.node.append(alone)
        model = onnx.ModelProto(
            ir_version=self._model.ir_version, opset_import=self._model.opset_import, graph=graph
        )
        return _outputs_of(model.SerializeToString())


@functools.lru_cache(maxsize=4096)
def _outputs_of(model: bytes) -> list[TensorProto]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return [numpy_helper.from_array(value) for value in session.run(None, {})]
    except Exception:  # ONNX Runtime's errors share no base class.
        return []
