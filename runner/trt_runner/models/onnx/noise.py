"""Makes a random model repeatable, so that two forms of it can be compared."""

import numpy as np
from onnx import NodeProto, TensorProto

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter
from trt_runner.models.onnx.working_graph import WorkingGraph

_DRAWS = 8191
"""A prime, so that no axis of a tensor is likely to repeat with them."""
_FIRST_OPSET = 11
_OPERATORS = ("Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def with_fixed_noise(working: WorkingGraph) -> WorkingGraph | None:
    """Returns the model with its noise read from tables. None if no node can be replaced so.

    A seed is not enough, since ONNX Runtime draws on from one run to the next.
    """
    model, replaced = walk.copy_of(working.model), dict[str, str]()
    if (opset := walk.opset(model)) < _FIRST_OPSET:
        return None
    rng = np.random.default_rng(0)
    for graph in reversed(list(walk.all_graphs(model.graph))):
        nodes: list[NodeProto] = []
        for node in graph.node:
            if node.op_type not in _OPERATORS:
                nodes.append(node)
                continue
            emit = Emitter(f"{node.name}noise", opset)
            kind = working.element_type(node.output[0]) or TensorProto.FLOAT
            emit("Cast", _drawn(node, emit, rng), output=node.output[0], to=kind)
            replaced |= {new.name: node.name for new in emit.nodes}
            nodes += emit.nodes
        walk.set_nodes(graph, nodes)
    return working.derived(model, replaced) if replaced else None


def _drawn(node: NodeProto, emit: Emitter, rng: np.random.Generator) -> str:
    if "Normal" in node.op_type:
        table = rng.normal(
            walk.attribute(node, "mean", 0), walk.attribute(node, "scale", 1), _DRAWS
        )
    else:
        table = rng.uniform(walk.attribute(node, "low", 0), walk.attribute(node, "high", 1), _DRAWS)
    shape = (
        emit("Shape", *node.input) if node.input else emit.integers(walk.attribute(node, "shape"))
    )
    count = emit("ReduceProd", shape, keepdims=0)
    places = emit("Range", emit.integers(0), count, emit.integers(1))
    values = emit("Gather", emit.floats(table), emit("Mod", places, emit.integers(_DRAWS)))
    noise = emit("Reshape", values, shape)
    return (
        emit("Less", noise, emit.as_float(node.input[0])) if node.op_type == "Bernoulli" else noise
    )
