"""The Q/DQ pairs of a quantized file, and the same graph without them."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import digits
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter
from trt_runner.models.onnx.network import OnnxNetwork
from trt_runner.models.onnx.nvidia_operators import named_type
from trt_runner.models.onnx.walk import FLOAT_TYPES
from trt_runner.models.onnx.weights import point_to
from trt_runner.models.onnx.working_graph import WorkingGraph, infer_types
from trt_runner.models.onnx.writing import write_derived

_T = TensorProto
_QUANTIZES = re.compile(r"\w*QuantizeLinear|TRT_\w+DynamicQuantize")
_DEQUANTIZES = re.compile(r"\w*DequantizeLinear")
_LAYERS = re.compile(r"Conv\w*|Gemm|MatMul|Einsum|LSTM|GRU|RNN")
_LARGEST_STEP: dict[int, int] = {_T.INT8: 127, _T.UINT8: 255, _T.FLOAT8E4M3FN: 448, _T.INT4: 7}
_LOWEST_STEP: dict[int, int] = {_T.INT8: -128, _T.UINT8: 0}
_RELU6 = 6.0
_FIRST_LOOK = 256
"""So many values tell most weights apart."""


@dataclass(frozen=True)
class Quantizer:
    """A DequantizeLinear whose float values are known."""

    tag: str
    layer: str
    """The tag of the node that it quantizes an operand of, or else the result of."""
    tensor: str
    """What it quantizes: a float tensor, or the name of stored integers."""
    source: str
    """The tensor from which those values were moved, such as one of the model's inputs."""
    result: str
    scale: str
    reach: float | None
    """The largest value that it can give, if it has one constant scale and no stored integers."""

    @property
    def switch(self) -> str:
        """The boolean input of the ``switched`` model that turns it on."""
        return f"{self.tag}quantized"


class Quantizers:
    def __init__(self, working: WorkingGraph, floats: Mapping[str, TensorProto]) -> None:
        """``floats`` has the float values of weights that the file stores as integers."""
        self._working, self._floats = working, floats
        self._dequantizing = [
            n for n in working.nodes.values() if _DEQUANTIZES.fullmatch(n.op_type)
        ]

    @cached_property
    def all(self) -> list[Quantizer]:
        """In the order of computing."""
        found = []
        for node in self._dequantizing:
            sources = list(self._sources(node.input[0]))
            if all(name in self._floats or self._quantizer_of(name) for name in sources):
                made = self._quantizer_of(sources[0])
                tensor, reach = (made.input[0], self._reach(made)) if made else (sources[0], None)
                layer, source = self._layer(node, tensor), next(self._sources(tensor))
                result, scale = node.output[0], node.input[1]
                found.append(Quantizer(node.name, layer, tensor, source, result, scale, reach))
        return found

    @cached_property
    def stored(self) -> dict[str, NodeProto]:
        """The constants in a quantized type that lack their floats, each with its DQ node."""
        working = self._working
        # Some formats quantize their scales too.
        scales = {node.input[1] for node in self._dequantizing}
        return {
            name: node
            for node in self._dequantizing
            for name in self._sources(node.input[0])
            if name in working.constants and name not in self._floats
            if node.output[0] not in scales
        }

    @cached_property
    def weighted_layers(self) -> set[str]:
        """The tags of the convolutions and matrix products whose second operand is quantized."""
        results = {node.output[0] for node in self._dequantizing}
        return {
            tag
            for tag, node in self._working.nodes.items()
            if _LAYERS.fullmatch(node.op_type)
            and results.intersection(self._sources(node.input[1]))
        }

    def asked_by(self, quantizer: Quantizer, outputs_too: bool) -> set[str]:
        """Returns the tags of the nodes that must all be left in float for a quantizer to go.

        With ``outputs_too``, as in ONNX Runtime, a node also asks for its result to be quantized.
        """
        working = self._working
        tags = {node.name for node in self._up_to_next_pair(quantizer.result)}
        made = working.producers.get(quantizer.tensor)
        if made and outputs_too and made.name in self._quantizing_outputs:
            tags.add(made.name)
        return tags or {quantizer.layer}

    @cached_property
    def _quantizing_outputs(self) -> set[str]:
        """The tags of the nodes that read quantized values and had their result quantized too.

        That is chosen for each operator, so one node with a float result speaks for all its kind.
        """
        working, results = self._working, {node.output[0] for node in self._dequantizing}
        reading = [node for node in working.nodes.values() if results.intersection(node.input)]
        nodes = working.nodes.values()
        quantized = {node.input[0] for node in nodes if _QUANTIZES.fullmatch(node.op_type)}
        exempt = {node.op_type for node in reading if node.output[0] not in quantized}
        return {node.name for node in reading if node.op_type not in exempt}

    def _up_to_next_pair(self, name: str) -> Iterator[NodeProto]:
        """Yields the nodes that read a tensor, and those that it is only moved on to."""
        for node in self._reading_values(name):
            if not _QUANTIZES.fullmatch(node.op_type):
                yield node
                if name in self._moved(node):
                    yield from (each for out in node.output for each in self._up_to_next_pair(out))

    def with_floats_of(self, original: WorkingGraph) -> "Quantizers | None":
        """Takes the stored weights' floats from a model. None if they were not rounded from it.

        Rounding flips no sign, however wrong its scale, and training does.
        """
        constants = original.constants.items()
        unused = [name for name, tensor in constants if tensor.data_type in FLOAT_TYPES]
        floats: dict[str, TensorProto] = {}
        for name, node in self.stored.items():
            steps = self._steps(name, node)
            if found := next(_rounding_to(steps, original, unused), None):
                unused.append(unused.pop(unused.index(found[0])))
                file = self._working.folder / f"float-{len(floats)}-{id(original)}"
                found[1].astype(np.float32).tofile(file)
                floats[name] = _T(data_type=_T.FLOAT, dims=steps.shape)
                point_to(floats[name], file.name, 0)
            elif steps.ndim > 1:
                return None
        return Quantizers(self._working, floats) if floats else None

    def write_without(self, quantizers: Collection[Quantizer], file: Path) -> None:
        """Writes the model as one file, with its author's names and without these quantizers."""
        model = self.float_form(only=quantizers).model
        _bypass_idle_casts(model, {f"{each.tag}float" for each in quantizers})
        parts = file.with_name(f"parts-{file.name}")
        write_derived(self._working.save(model), self._working, parts)
        onnx.save(onnx.load(parts), file)

    def float_form(
        self, *, switched: bool = False, only: Collection[Quantizer] | None = None
    ) -> OnnxNetwork:
        """Returns the model without these quantizers, or with an input that turns each on."""
        working, by_tag = self._working, {each.tag: each for each in only or self.all}

        def unquantize(node: NodeProto, emit: Emitter) -> None:
            if quantizer := by_tag.get(node.name):
                values, result = self._unrounded(node.input[0], emit), quantizer.result
                if switched:
                    values = _either(quantizer.switch, node, values, emit)
                emit("Cast", values, output=result, to=working.element_type(result) or _T.FLOAT)

        network = OnnxNetwork.of(working).rewritten("float", unquantize)
        for each in self.all if switched else ():
            network.model.graph.input.append(
                helper.make_tensor_value_info(each.switch, _T.BOOL, [])
            )
        return network

    def _quantizer_of(self, name: str) -> NodeProto | None:
        node = self._working.producers.get(name)
        return (
            node if node and _QUANTIZES.fullmatch(node.op_type) and name == node.output[0] else None
        )

    def _reading_values(self, name: str) -> list[NodeProto]:
        readers, flow = self._working.consumers.get(name, []), self._working.flow
        return [node for node in readers if not flow.nodes[node.name].reads_only_shape]

    def _moved(self, node: NodeProto) -> list[str]:
        """Returns the operands whose values a node only selects from or rearranges."""
        if node.op_type in ("MaxPool", "Expand"):
            return node.input[:1]
        return list(self._working.flow.nodes[node.name].moved or ())

    def _sources(self, name: str) -> Iterator[str]:
        """Yields the tensors from which quantized values were moved into this one."""
        node = None if name in self._working.constants else self._working.producers.get(name)
        if node and (moved := self._moved(node)):
            yield from (source for each in moved for source in self._sources(each))
        else:
            yield name

    def _unrounded(self, name: str, emit: Emitter) -> str:
        """Emits the nodes that give a quantized tensor's values before rounding, in FP32."""
        if name in self._floats:
            return emit("Constant", value=self._floats[name])
        if made := self._quantizer_of(name):
            return self._activated(made, emit.as_float(made.input[0]), emit)
        node = self._working.producers[name]
        floats = {each: self._unrounded(each, emit) for each in self._moved(node)}
        if node.op_type == "Cast":
            return floats[node.input[0]]
        result = emit(node.op_type, *(floats.get(each, each) for each in node.input))
        emit.nodes[-1].attribute.extend(node.attribute)
        emit.nodes[-1].output[:] = [
            result if each == name else f"{result}_{index}"
            for index, each in enumerate(node.output)
        ]
        return result

    def _activated(self, made: NodeProto, values: str, emit: Emitter) -> str:
        """Emits the Relu or Relu6 that ONNX Runtime drops where a quantizer's range clips alike."""
        source, working = made.input[0], self._working
        kind, zero = working.element_type(made.output[0]), self._zero_point(made)
        computed = source in working.producers and source in working.flow.data
        if not computed or zero is None or (zero != _LOWEST_STEP.get(kind)).any():
            return values
        values = emit("Relu", values)
        is_relu6 = math.isclose(self._reach(made) or 0, _RELU6, rel_tol=1e-4)
        return emit("Min", values, emit.floats(_RELU6)) if is_relu6 else values

    def _zero_point(self, node: NodeProto) -> NDArray[Any] | None:
        if not any(node.input[2:3]):
            return None if "Dynamic" in node.op_type else np.zeros(())
        values = self._working.value(node.input[2])
        return None if values is None else values.astype(np.float32)

    def _reach(self, made: NodeProto) -> float | None:
        zero, working = self._zero_point(made), self._working
        largest = _LARGEST_STEP.get(named_type(made) or working.element_type(made.output[0]))
        scale = None if zero is None else working.value(made.input[1])
        if zero is None or scale is None or scale.size != 1 or not largest:
            return None
        return float(scale.item()) * (largest - float(zero.max()))

    def _layer(self, node: NodeProto, tensor: str) -> str:
        working, readers = self._working, list(self._readers(node.output[0]))
        around = [*readers, *filter(None, [working.producers.get(tensor)])]
        weighted = (each for each in around if _LAYERS.fullmatch(each.op_type))
        return next(weighted, next(iter(around), node)).name

    def _readers(self, name: str) -> Iterator[NodeProto]:
        """Yields the nodes that compute with a tensor's values."""
        for node in self._reading_values(name):
            converts = _QUANTIZES.fullmatch(node.op_type) or _DEQUANTIZES.fullmatch(node.op_type)
            if converts or name in self._moved(node):
                yield from (reader for each in node.output for reader in self._readers(each))
            else:
                yield node

    def _steps(self, name: str, node: NodeProto) -> NDArray[Any]:
        """Returns stored integers less their zero point."""
        steps = np.asarray(self._working.value(name)).astype(np.float32)
        zero = self._zero_point(node)
        if zero is None or zero.min() == zero.max() or name != node.input[0]:
            return steps if zero is None else steps - zero.flat[0]
        axis = walk.attribute(node, "axis", 1) % steps.ndim
        if block := walk.attribute(node, "block_size", 0):
            return np.asarray(steps - zero.take(np.arange(steps.shape[axis]) // block, axis))
        return np.asarray(steps - zero.reshape(-1, *[1] * (steps.ndim - axis - 1)))


def _bypass_idle_casts(model: ModelProto, prefixes: Collection[str]) -> None:
    """Takes out the Casts with these prefixes that change no type, unless they give an output."""
    types, graphs = infer_types(model), list(walk.all_graphs(model.graph))
    outputs = {output.name for graph in graphs for output in graph.output}
    same: dict[str, str] = {}
    for node in walk.all_nodes(model.graph.node):
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type != "Cast" or node.name.rstrip(digits) not in prefixes:
            continue
        source = types.get(node.input[0])
        is_idle = source and source.tensor_type.elem_type == walk.attribute(node, "to")
        if is_idle and node.output[0] not in outputs:
            same[node.output[0]] = node.input[0]
    for graph in reversed(graphs):
        walk.prune(graph)


def _either(switch: str, dequantizes: NodeProto, values: str, emit: Emitter) -> str:
    """Emits an If that gives the DQ node's result or the float values, and runs only that one."""
    tag = dequantizes.name
    rounded, exact = Emitter(f"{tag}on", emit.opset), Emitter(f"{tag}off", emit.opset)
    dequantizes.output[0] = f"{tag}rounded"
    rounded.nodes.append(dequantizes)
    branches: dict[str, Any] = {}
    for key, own, name in (("then", rounded, f"{tag}rounded"), ("else", exact, values)):
        output = helper.make_tensor_value_info(own.as_float(name), _T.FLOAT, None)
        branches[f"{key}_branch"] = helper.make_graph(own.nodes, f"{tag}{key}", [], [output])
    return emit("If", switch, **branches)


def _rounding_to(
    steps: NDArray[Any], original: WorkingGraph, names: list[str]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yields the constants, as they are or transposed, that have the signs of ``steps``."""
    for name in names:
        dims = tuple(original.constants[name].dims)
        if steps.shape not in (dims, dims[::-1]):
            continue
        values = np.asarray(original.value(name))
        for form in (each for each in (values, values.T) if each.shape == steps.shape):
            first = (form.flat[:_FIRST_LOOK] * steps.flat[:_FIRST_LOOK] >= 0).all()
            if first and (form * steps >= 0).all():
                yield name, form
