"""A working copy of a model, from which every derived model is made.

Its functions are inlined, its weights lie in one file beside it, and each node is named by a tag.
Tags make a native library's complaint traceable, whatever the exporter called its nodes.
No two scopes share a tensor's name. ``untagged`` restores the author's names of nodes and tensors.
"""

import contextlib
import copy
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

from trt_ci.results import Location, Node
from trt_runner.models.dataflow import Dataflow
from trt_runner.models.onnx import nvidia_operators, scopes, walk
from trt_runner.models.onnx.flow import dataflow_of
from trt_runner.models.onnx.functions import inlined
from trt_runner.models.onnx.weights import WeightsFile, externalize_weights, values_of

_TAG = re.compile(r"trtbot_node_\d+_")
_FRAME = re.compile(r'File "([^"]+)", line ([1-9]\d*)')
_STACK_TRACE = "pkg.torch.onnx.stack_trace"


@dataclass(frozen=True)
class Origin:
    """A node as its author knows it."""

    node: Node
    inside: str
    """The function or control-flow node that holds it, if any."""

    def __str__(self) -> str:
        return (
            f"{self.node.name} ({self.node.operator}{f', in {self.inside}' if self.inside else ''})"
        )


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
        inputs = [value for value in graph.input if value.name not in constant]
        graph.ClearField("input")
        graph.input.extend(inputs)
        self.model.ir_version = max(self.model.ir_version, 4)
        for part in walk.all_graphs(graph):
            walk.sort_nodes(part)
            _drop_stale_shapes(part)
        scopes.make_names_unique(graph)

    def derived(self, model: ModelProto, replaced: Mapping[str, str]) -> "WorkingGraph":
        """Of a rewritten copy. ``replaced`` has, for each new node, the tag that it stands for."""
        _drop_stale_shapes(model.graph)
        other = copy.copy(self)
        for name, member in vars(WorkingGraph).items():
            if isinstance(member, cached_property):
                vars(other).pop(name, None)
        other.model = model
        other.origins = {tag: self.origins[replaced.get(tag, tag)] for tag in other.nodes}
        # An error is searched for tags alone, and a new node's name starts with one.
        other.origins |= {tag: self.origins[tag] for tag in replaced.values()}
        return other

    def converted(self, model: ModelProto) -> "WorkingGraph":
        """Of a conversion, each of whose new nodes stands for the one that its name starts with."""
        added = [node.name for node in model.graph.node if node.name not in self.origins]
        stand_for = {name: (self.tags_in(name) or list(self.origins))[0] for name in added}
        return self.derived(walk.copy_of(model), stand_for)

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
        """Zero where it is not known."""
        return self.types[name].tensor_type.elem_type if name in self.types else 0

    def value(self, name: str) -> NDArray[Any] | None:
        """A constant's values."""
        if (tensor := self.constants.get(name)) is None:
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
        """A tensor's name or a native library's words, with the author's names for ours."""
        text = scopes.with_original_names(text)
        text = re.sub(rf"{re.escape(str(self.folder))}/[\w.-]*", "the model", text)
        return _TAG.sub(
            lambda tag: self.origins[tag[0]].node.name if tag[0] in self.origins else "", text
        )

    def named_in(self, text: str) -> str | None:
        """The tag of the node that a complaint about the original file names."""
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
    """The types and shapes that can be inferred, for subgraphs too."""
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
    kept = [value for value in graph.value_info if value.name in custom]
    graph.ClearField("value_info")
    graph.value_info.extend(kept)


def _tagged(model: ModelProto) -> tuple[ModelProto, dict[str, Origin]]:
    written: list[Origin] = []

    def note(nodes: Any, inside: str) -> None:
        for node in nodes:
            name = node.name or next(iter(node.output), "") or node.op_type
            trace = next((p.value for p in node.metadata_props if p.key == _STACK_TRACE), "")
            frames = [Location(path=path, line=int(line)) for path, line in _FRAME.findall(trace)]
            # The inliner renames nodes, but copies their doc strings.
            node.doc_string = str(len(written))
            node.ClearField("metadata_props")
            written.append(
                Origin(Node(name=name, operator=node.op_type, frames=frames[-20:]), inside)
            )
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
