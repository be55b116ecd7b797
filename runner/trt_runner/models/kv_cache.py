"""Recognizes a decoder's KV cache: inputs that the model extends and returns for its next call."""

import re
from collections.abc import Sequence

from trt_runner.models.dataflow import Dataflow, FlowNode
from trt_runner.models.facts import TensorSpec

_PAST, _PRESENT = re.compile("past|cache", re.I), re.compile("present|past|cache", re.I)
_LEAST_RANK = 3


def with_cache_marked(
    flow: Dataflow, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Returns the inputs and the outputs, with ``cache`` set on those of a KV cache."""
    pairs: dict[str, str] = {}
    if len(inputs) > 1 and len(outputs) > 1:
        pairs = _by_structure(flow, inputs, outputs)
        pairs |= _by_name(
            [spec for spec in inputs if spec.name not in pairs],
            [spec for spec in outputs if spec.name not in pairs.values()],
        )
    back = {present: past for past, present in pairs.items()}
    return (
        [spec.but(cache=pairs.get(spec.name)) for spec in inputs],
        [spec.but(cache=back.get(spec.name)) for spec in outputs],
    )


def _by_structure(
    flow: Dataflow, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> dict[str, str]:
    """Pairs each output with the input whose values it holds beside newly computed ones."""
    pairs: dict[str, str] = {}
    for present in outputs:
        held, added = _contents(flow, present.name)
        for past in inputs:
            free = past.name in held and past.name not in pairs and _are_alike(past, present)
            if free and _is_extended(flow, past.name, added):
                pairs[past.name] = present.name
                break
    others = [spec.name for spec in outputs if spec.name not in pairs.values()]
    used = flow.upstream(others, by_value=True) if pairs else set()
    return {past: present for past, present in pairs.items() if past in used}


def _contents(flow: Dataflow, output: str) -> tuple[set[str], list[str]]:
    """Returns the tensors whose values an output holds, and what the nodes that join them read."""
    held, joined, pending = set[str](), list[str](), [flow.resolved(output)]
    while pending:
        name = pending.pop()
        node = None if name in held else flow.nodes.get(flow.producer(name) or "")
        held.add(name)
        if node and (kept := _joined_by(flow, node, name)):
            joined += node.reads
            pending += kept
        elif node:
            pending += node.moved or ()
    return held, joined


def _joined_by(flow: Dataflow, node: FlowNode, result: str) -> Sequence[str]:
    """Returns the operands that may be a cache, if this result of the node may extend one."""
    if node.operator == "Concat":
        return node.reads
    if node.operator.startswith(("Scatter", "TensorScatter")):
        return node.reads[:1]
    if node.operator.endswith("Attention") and result != node.outputs[0]:
        return node.reads
    inner = (flow.nodes[tag] for tag in node.inner)
    return [name for each in inner if not each.inner for name in _joined_by(flow, each, "")]


def _is_extended(flow: Dataflow, past: str, added: Sequence[str]) -> bool:
    """Whether it is joined with data from elsewhere, unlike the input of a skip connection."""
    return any(
        name in flow.data
        and (tag := flow.producer(name))
        and not flow.nodes[tag].reads_only_shape
        and past not in flow.upstream([name], by_value=True)
        for name in added
    )


def _by_name(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> dict[str, str]:
    """Pairs by names what a plugin hides, and cross-attention's cache, which only passes."""
    free, pairs = [spec for spec in outputs if _PRESENT.search(spec.name)], {}
    for past in (spec for spec in inputs if _PAST.search(spec.name)):
        place = re.findall(r"\d+", past.name)
        alike = (s for s in free if _are_alike(past, s) and re.findall(r"\d+", s.name) == place)
        if present := next(alike, None):
            free.remove(present)
            pairs[past.name] = present.name
    return pairs


def _are_alike(past: TensorSpec, present: TensorSpec) -> bool:
    rank = len(past.dims or [])
    same_rank = present.dims is None or len(present.dims) == rank
    return past.dtype == present.dtype and rank >= _LEAST_RANK and same_rank
