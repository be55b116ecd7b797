"""Reads from the graph what a backend's error leaves out: the tensor, its channel or its shape."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from trt_ci.wording import listing
from trt_runner.backends.error_texts import MAX_RANK, RANK, Cause
from trt_runner.models.onnx import walk
from trt_runner.suites.coverage.worker.causes import (
    LOOP_STATE,
    SCALE,
    SEQUENCE,
    is_sequence_operator,
)
from trt_runner.suites.coverage.worker.search import Search


def all_nodes_of(cause: Cause, rejected: Sequence[str], search: Search) -> Sequence[str]:
    """Returns a cause's nodes. A sequence has no placeholder, so the parser misses its readers."""
    if cause.kind != SEQUENCE.kind:
        return rejected
    return [tag for tag, node in search.working.nodes.items() if is_sequence_operator(node)]


def with_particulars(cause: Cause, rejected: Sequence[str], search: Search) -> Cause:
    finders = {SCALE.kind: _bad_scales, RANK.kind: _high_ranks, LOOP_STATE.kind: _growing_states}
    if (finder := finders.get(cause.kind)) is None:
        return cause
    nodes = (search.working.nodes[tag] for tag in rejected)
    found = dict(particular for node in nodes for particular in finder(node, search))
    if not found:
        return cause
    said = search.working.untagged(listing(list(found.values()), 3))
    return replace(cause, reason=f"{cause.reason}; {said}")


def _bad_scales(node: NodeProto, search: Search) -> Iterator[tuple[str, str]]:
    working = search.working
    if len(node.input) < 2 or (scale := working.value(node.input[1])) is None:
        return
    values = scale.astype(np.float64)
    if not len(bad := np.argwhere(~(np.atleast_1d(values) > 0))):
        return
    quantizer = working.producers.get(tensor := node.input[0])
    if quantizer and quantizer.op_type.endswith("QuantizeLinear"):
        tensor = quantizer.input[0]
    place = ""
    if values.size > 1:
        unit = "channel" if values.ndim == 1 else "block"
        indices = [index[0] if values.ndim == 1 else index for index in bad.tolist()]
        place = f" for {unit}{'s' if len(indices) > 1 else ''} {listing(indices, 4)}"
    worst = np.atleast_1d(values)[tuple(bad[0])]
    yield node.input[1], f"the scale {node.input[1]} of {tensor} is {worst:g}{place}"


def _high_ranks(node: NodeProto, search: Search) -> Iterator[tuple[str, str]]:
    for name in filter(None, (*node.input, *node.output)):
        if (rank := len(search.fragments.placeholder(name).shape)) > MAX_RANK:
            yield name, f"{name} has {rank}"


def _growing_states(node: NodeProto, search: Search) -> Iterator[tuple[str, str]]:
    """Yields a Loop's states that change shape. They follow its trip limit and condition."""
    if node.op_type != "Loop":
        return
    body = next(walk.subgraphs(node))
    for state, first, last in zip(body.input[2:], node.input[2:], node.output, strict=False):
        before, after = map(search.fragments.placeholder, (first, last))
        if before.shape != after.shape and not (before.guessed or after.guessed):
            change = f"from {list(before.shape)} to {list(after.shape)}"
            yield state.name, f"on the CPU, {state.name} goes {change}"
