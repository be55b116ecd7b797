"""Writes a model to be used without trtbot: with its own weights, and its author's names."""

import itertools
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.retype import ELEMENT_TYPES
from trt_runner.models.onnx.weights import WeightsFile, externalize_weights, read_model
from trt_runner.models.onnx.working_graph import WorkingGraph

_RESERVED = "trtbot_"
_CLAMPS = {"Min": np.minimum, "Max": np.maximum}


def write_exported(source: Path, file: Path) -> None:
    _write(read_model(source), source.parent, file)


def write_derived(source: Path, working: WorkingGraph, file: Path) -> None:
    """Writes a network that was saved from ``working`` as ``source``."""
    model = read_model(source)
    _fold_casts(model.graph, working)
    taken: set[str] = set()
    for index, node in enumerate(walk.all_nodes(model.graph.node)):
        name = working.untagged(node.name)
        # Two calls of one function leave two nodes of one name, which ONNX Runtime rejects.
        node.name = f"{name}_{index}" if name in taken else name
        taken.add(node.name)
    _rename_added(model.graph, working)
    _write(model, working.folder, file)


def _rename_added(main: GraphProto, working: WorkingGraph) -> None:
    """Frees trtbot's own names, which it needs again when it checks the saved file."""
    own = {*working.types, *working.producers, *(o.node.name for o in working.origins.values())}
    prefixes = (f"converted{number or ''}_" for number in itertools.count())
    prefix = next(p for p in prefixes if not any(name.startswith(p) for name in own))

    def renamed(name: str) -> str:
        added = name.startswith(_RESERVED) and name not in own
        return prefix + name.removeprefix(_RESERVED) if added else name

    for graph in walk.all_graphs(main):
        for node in graph.node:
            node.name = renamed(node.name)
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))
        for tensor in graph.initializer:
            tensor.name = renamed(tensor.name)


def _write(model: ModelProto, folder: Path, file: Path) -> None:
    data = file.with_name(f"{file.name}.data")
    model = externalize_weights(model, folder, weights := WeightsFile(data))
    weights.complete_for(model)
    if not any(map(uses_external_data, walk.stored_tensors(model))):
        data.unlink()
    file.write_bytes(model.SerializeToString())


def _fold_casts(graph: GraphProto, working: WorkingGraph) -> None:
    """Stores the weights in the type that the conversion casts them to, as the builder would."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    clamped: dict[str, np.ndarray] = {}
    nodes: list[NodeProto] = []
    for node in graph.node:
        for inner in walk.subgraphs(node):
            _fold_casts(inner, working)
        narrows = node.op_type == "Cast" and walk.attribute(node, "to") in ELEMENT_TYPES.values()
        value = None
        if (narrows or node.op_type in _CLAMPS) and not working.tags_in(node.name):
            source = node.input[0]
            value = clamped.pop(source) if source in clamped else working.value(source)
        if value is not None and narrows:
            dtype = helper.tensor_dtype_to_np_dtype(walk.attribute(node, "to"))
            graph.initializer.append(numpy_helper.from_array(value.astype(dtype), node.output[0]))
            continue
        if value is not None and node.input[1] in stored:
            limit = numpy_helper.to_array(stored[node.input[1]])
            clamped[node.output[0]] = np.asarray(_CLAMPS[node.op_type](value, limit))
        nodes.append(node)
    walk.set_nodes(graph, nodes)
    walk.prune(graph)
