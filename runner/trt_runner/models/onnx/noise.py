"""Makes a random model repeatable, so that two forms of it can be compared."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter, rewritten
from trt_runner.models.onnx.flow import RANDOM
from trt_runner.models.onnx.working_graph import WorkingGraph

_DRAWS = 8191
"""A prime, so that no axis of a tensor is likely to repeat with them."""
_FIRST_OPSET = 11
_OPERATORS = RANDOM - {"Multinomial"}


def with_fixed_noise(working: WorkingGraph) -> WorkingGraph | None:
    """Returns the model with its noise read from tables. None if no node can be replaced so.

    A seed is not enough, since ONNX Runtime draws on from one run to the next.
    """
    has_noise = any(node.op_type in _OPERATORS for node in working.nodes.values())
    if not has_noise or walk.opset(working.model) < _FIRST_OPSET:
        return None
    rng = np.random.default_rng(0)

    def fix(node: NodeProto, emit: Emitter) -> None:
        if node.op_type in _OPERATORS:
            kind = working.element_type(node.output[0]) or TensorProto.FLOAT
            emit("Cast", _drawn(node, emit, rng), output=node.output[0], to=kind)

    return working.derived(rewritten(working.model, "noise", fix))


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
    noise = emit.repeated(table, shape)
    return (
        emit("Less", noise, emit.as_float(node.input[0])) if node.op_type == "Bernoulli" else noise
    )


def seed_nodes(working: WorkingGraph, tags: Sequence[str]) -> None:
    """Makes these random nodes draw, in each new session, what their place in the list decides."""
    for place, node in enumerate(map(working.nodes.__getitem__, tags), 1):
        seed = helper.make_attribute("seed", place if node.op_type == "Dropout" else float(place))
        walk.set_field(node, "attribute", [*(a for a in node.attribute if a.name != "seed"), seed])
