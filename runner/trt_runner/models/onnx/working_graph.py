"""A working copy of a model, from which every derived model is made.

Its functions are inlined, its weights lie in one file beside it, and each node is named by a tag.
Tags make a native library's complaint traceable, whatever the exporter called its nodes.
No two scopes share a tensor's name. ``untagged`` restores the author's names of nodes and tensors.
"""

import contextlib
import copy
import itertools
import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from trt_ci.results import Node
from trt_runner.models.dataflow import Dataflow
from trt_runner.models.frames import frames_of
from trt_runner.models.graph import Origin
from trt_runner.models.onnx import nvidia_operators, scopes, walk
from trt_runner.models.onnx.flow import dataflow_of
from trt_runner.models.onnx.functions import inlined
from trt_runner.models.onnx.weights import (
    WeightsFile,
    byte_size,
    externalize_weights,
    is_dropped,
    values_of,
)

_TAG = re.compile(r"trtbot_node_\d+_")
_STACK_TRACE = "pkg.torch.onnx.stack_trace"


class WorkingGraph:
    def __init__(self, model: ModelProto, source: Path, folder: Path | None) -> None:
        """Takes over ``model``, read from ``source``. With no ``folder``, it keeps no weights."""
        self.folder = folder or source
        self._weights = WeightsFile(folder / "weights.bin") if folder else None
        self.model, self.origins = _tagged(externalize_weights(model, source, self._weights))
        self._saved = itertools.count()
        graph = self.model.graph
        # Before IR 4 every initializer had to be listed as an input too.
        constant = {tensor.name for tensor in graph.initializer}
        walk.set_field(graph, "input", [v for v in graph.input if v.name not in constant])
        self.model.ir_version = max(self.model.ir_version, 4)
        for part in walk.all_graphs(graph):
            walk.sort_nodes(part)
            _drop_stale_shapes(part)
        scopes.make_names_unique(graph)

    def derived(self, model: ModelProto) -> "WorkingGraph":
        """Returns that of a rewritten copy, whose new nodes' names start with their old tags."""
        _drop_stale_shapes(model.graph)
        other = copy.copy(self)
        for name, member in vars(WorkingGraph).items():
            if isinstance(member, cached_property):
                vars(other).pop(name, None)
        other.model = model
        first = next(iter(self.origins), "")
        tags = {name: next(iter(self.tags_in(name)), first) for name in other.nodes}
        other.origins = {name: self.origins[tag] for name, tag in tags.items()}
        # An error is searched for tags alone.
        other.origins |= {tag: self.origins[tag] for tag in tags.values()}
        return other

    @cached_property
    def nodes(self) -> dict[str, NodeProto]:
        return {node.name: node for node in walk.all_nodes(self.model.graph.node)}

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {output: node for node in self.nodes.values() for output in node.output if output}

    @cached_property
    def consumers(self) -> dict[str, list[NodeProto]]:
        consumers: dict[str, list[NodeProto]] = {}
        for node in self.nodes.values():
            for name in dict.fromkeys(node.input):
                consumers.setdefault(name, []).append(node)
        return consumers

    @cached_property
    def flow(self) -> Dataflow:
        return dataflow_of(self)

    @cached_property
    def types(self) -> dict[str, TypeProto]:
        return infer_types(self.model)

    @cached_property
    def constants(self) -> dict[str, TensorProto]:
        graphs = walk.all_graphs(self.model.graph)
        constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        for node in self.nodes.values():
            if node.op_type == "Identity" and node.input[0] in constants:
                constants[node.output[0]] = constants[node.input[0]]
            elif node.op_type == "Constant" and node.attribute:
                value = helper.get_attribute_value(node.attribute[0])
                if kind := re.fullmatch("value_(float|int)s?", node.attribute[0].name):
                    dtype = np.float32 if kind[1] == "float" else np.int64
                    value = numpy_helper.from_array(np.array(value, dtype))
                if isinstance(value, TensorProto):
                    constants[node.output[0]] = value
        return constants

    def element_type(self, name: str) -> int:
        """Returns a tensor's ``TensorProto.DataType``, or zero if it is not known."""
        return self.types[name].tensor_type.elem_type if name in self.types else 0

    def bytes_of(self, name: str, shape: Sequence[int]) -> int:
        """Returns a tensor's size at a shape. An unknown type counts as the smallest."""
        kind = self.element_type(name) or TensorProto.UINT8
        return byte_size(TensorProto(data_type=kind, dims=shape))

    def dims(self, name: str) -> list[int | str | None] | None:
        """Returns a tensor's shape as declared or inferred, or None if its rank is unknown."""
        return walk.dims_of(self.types.get(name))

    @cached_property
    def inputs(self) -> dict[str, list[int | str | None]]:
        """The shape that each input declares."""
        return {value.name: walk.dims_of(value.type) or [] for value in self.model.graph.input}

    @cached_property
    def input_axes(self) -> set[str]:
        """The names of the inputs' dynamic axes."""
        return {dim for dims in self.inputs.values() for dim in dims if isinstance(dim, str)}

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]

    def value(self, name: str, most: float = math.inf) -> NDArray[Any] | None:
        """Returns a constant's values, unless it has more than ``most`` or they were not kept."""
        tensor = self.constants.get(name)
        if tensor is None or math.prod(tensor.dims) > most or is_dropped(tensor):
            return None
        return self._weights.values(tensor) if self._weights else values_of(tensor, self.folder)

    def save(self, model: ModelProto) -> Path:
        path = self.folder / f"derived-{next(self._saved)}.onnx"
        if self._weights:
            self._weights.complete_for(model)
        path.write_bytes(model.SerializeToString())
        return path

    def tags_in(self, text: str) -> list[str]:
        return [tag for tag in dict.fromkeys(_TAG.findall(text)) if tag in self.origins]

    def untagged(self, text: str) -> str:
        """Returns a tensor's name or a native library's words, with the author's names for ours."""
        text = scopes.with_original_names(text)
        text = re.sub(rf"{re.escape(str(self.folder))}/[\w.-]*", "the model", text)
        return _TAG.sub(
            lambda tag: self.origins[tag[0]].node.name if tag[0] in self.origins else "", text
        )

    def named_in(self, text: str) -> str | None:
        """Returns the tag of the node that a complaint about the original file names."""
        names = {tag: origin.node.name for tag, origin in self.origins.items()}
        found = [
            tag
            for tag, name in names.items()
            if name in text
            and re.search(rf"(?:^|[\s(']|node_of_){re.escape(name)}(?:_\d+)?[:']", text)
        ]
        return max(found, key=lambda tag: len(names[tag]), default=None)


def is_standard(node: NodeProto) -> bool:
    return node.domain in walk.STANDARD_DOMAINS and onnx.defs.has(node.op_type)


def infer_types(model: ModelProto) -> dict[str, TypeProto]:
    """Returns the types and shapes that can be inferred, for subgraphs too."""
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(nvidia_operators.for_inference(model))
    types = {}
    for graph in walk.all_graphs(model.graph):
        for tensor in graph.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        for value in (*graph.value_info, *graph.output, *graph.input):
            if value.type.WhichOneof("value"):
                types[value.name] = value.type
    return types


def _drop_stale_shapes(graph: GraphProto) -> None:
    """Keeps only a custom operator's declared shapes, since those cannot be inferred again.

    ONNX Runtime trusts a declared shape, and would reject a stale one.
    """
    custom = {name for node in graph.node if not is_standard(node) for name in node.output}
    walk.set_field(graph, "value_info", [v for v in graph.value_info if v.name in custom])


def _tagged(model: ModelProto) -> tuple[ModelProto, dict[str, Origin]]:
    written: list[Origin] = []

    def note(nodes: Any, inside: str) -> None:
        for node in nodes:
            name = node.name or next(iter(node.output), "") or node.op_type
            trace = next((p.value for p in node.metadata_props if p.key == _STACK_TRACE), "")
            known = Node(name=name, operator=node.op_type, frames=frames_of(trace)[-20:])
            # The inliner renames nodes, but copies their doc strings.
            node.doc_string = str(len(written))
            node.ClearField("metadata_props")
            written.append(Origin(known, inside))
            for graph in walk.subgraphs(node):
                note(graph.node, f"the {node.op_type} {name}")

    note(model.graph.node, "")
    for function in model.functions:
        note(function.node, f"the function {function.name}")
    if model.functions:
        model = inlined(model)
    origins = {}
    for index, node in enumerate(walk.all_nodes(model.graph.node)):
        node.name = f"trtbot_node_{index}_"
        origins[node.name] = written[int(node.doc_string)]
        node.ClearField("doc_string")
    return model, origins
