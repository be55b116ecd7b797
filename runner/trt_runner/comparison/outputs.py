"""Compares all outputs of one run. A tie in TopK or ArgMax is no mismatch."""

import numpy as np
from onnx import NodeProto, TensorProto, helper

from trt_runner.backends.base import RunError, Tensors
from trt_runner.comparison.measure import Allowance, Difference, measure
from trt_runner.graph import flow, walk
from trt_runner.graph.expose import shown_as
from trt_runner.graph.retype import Typed
from trt_runner.inputs.archive import Batch
from trt_runner.laboratory import Laboratory
from trt_runner.runnable import OnCpu, Runnable
from trt_runner.workers.channel import NotRunError


def compare(
    lab: Laboratory, candidate: Runnable, batch: Batch, expected: Tensors, allowance: Allowance
) -> list[Difference]:
    """One for each output that is not random. Raises ``RunError`` if the candidate fails."""
    names = [name for name in expected if name not in lab.random_nodes]

    def differences(actual: Tensors, wanted: Tensors) -> list[Difference]:
        return [measure(name, actual[name], wanted[name], allowance) for name in names]

    found = differences(candidate.run(batch), expected)
    before = flow.upstream(lab.bench, [d.name for d in found if d.problem])
    selectors = [
        node
        for node in lab.bench.model.graph.node
        if node.op_type in ("TopK", "ArgMax", "ArgMin") and node.output[-1] in before
    ]
    if not selectors:
        return found
    # The reference runs again with the candidate's choices, so that all after a tie is comparable.
    try:
        actual = candidate.run(batch, [node.output[-1] for node in selectors])
        choices = {_given(node): actual[shown_as(node.output[-1])] for node in selectors}
        shown = [name for node in selectors for name in (node.input[0], _own(node))]
        following = _following(lab, selectors).run(Batch(batch.feed | choices, batch.sizes), shown)
    except (RunError, NotRunError):
        return found
    if all(_is_as_good(node, choices[_given(node)], following, allowance) for node in selectors):
        return differences(actual, following)
    return found


def _given(node: NodeProto) -> str:
    return f"{node.name}given"


def _own(node: NodeProto) -> str:
    return f"{node.name}own"


def _following(lab: Laboratory, selectors: list[NodeProto]) -> OnCpu:
    """The reference, with each selector's indices taken from a new input."""
    model, tags, nodes = walk.copy_of(lab.reference.typed.model), {n.name for n in selectors}, []
    for node in model.graph.node:
        nodes.append(node)
        if node.name in tags:
            nodes.append(helper.make_node("Identity", [_given(node)], [node.output[-1]]))
            node.output[-1] = _own(node)
            model.graph.input.append(
                helper.make_tensor_value_info(_given(node), TensorProto.INT64, None)
            )
    walk.set_nodes(model.graph, nodes)
    return OnCpu("the reference", Typed(model, lab.reference.typed.types), lab.bench)


def _is_as_good(
    node: NodeProto, chosen: np.ndarray, reference: Tensors, allowance: Allowance
) -> bool:
    scores = reference[shown_as(node.input[0])].astype(np.float64)
    own = reference[shown_as(_own(node))]
    axis = walk.attribute(node, "axis", -1 if node.op_type == "TopK" else 0)
    if (
        chosen.shape != own.shape
        or chosen.min(initial=0) < 0
        or chosen.max(initial=0) >= scores.shape[axis]
    ):
        return False
    if own.ndim < scores.ndim:
        chosen, own = np.expand_dims(chosen, axis), np.expand_dims(own, axis)
    if (np.diff(np.sort(chosen, axis), axis=axis) == 0).any():
        return False
    theirs, best = (np.take_along_axis(scores, indices, axis) for indices in (chosen, own))
    if not walk.attribute(node, "sorted", 1):
        theirs, best = np.sort(theirs, axis), np.sort(best, axis)
    # Each of the two scores may be off by the tolerance.
    return bool(np.all((theirs == best) | (np.abs(theirs - best) <= 2 * allowance.of(best))))
