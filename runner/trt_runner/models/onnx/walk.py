"""Walks a model, subgraphs and functions included."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

STANDARD_DOMAINS = ("", "ai.onnx")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Each node, followed by those inside it."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in all_nodes(graph.node):
        yield from subgraphs(node)


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for sparse in model.graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for body in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(body):
            for graph in subgraphs(node):
                yield from graph.initializer
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    yield attribute.t
                yield from attribute.tensors
                if attribute.HasField("sparse_tensor"):
                    yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


def given_names(graph: GraphProto) -> set[str]:
    """The names of a graph's own tensors that none of its nodes makes."""
    tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return {value.name for value in graph.input} | {tensor.name for tensor in tensors}


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs take from outside themselves."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = given_names(graph)
        own.update(output for inner in graph.node for output in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(v.name for v in graph.output)) if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = next((entry for entry in node.attribute if entry.name == name), None)
    return default if found is None else helper.get_attribute_value(found)


def opset(model: ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), 0)


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    holder = GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(holder.node)


def sort_nodes(graph: GraphProto) -> None:
    """Into an order in which they can run, moving as few as it can. A cycle is left as it is."""
    nodes = list(graph.node)
    producers = {output: index for index, node in enumerate(nodes) for output in node.output}
    waits = [{producers[name] for name in reads(node) if name in producers} for node in nodes]
    if all(max(wait, default=-1) < index for index, wait in enumerate(waits)):
        return
    waiting = defaultdict(list)
    for index, wait in enumerate(waits):
        for earlier in wait:
            waiting[earlier].append(index)
    ready, order = [index for index, wait in enumerate(waits) if not wait], []
    while ready:
        order.append(index := heapq.heappop(ready))
        for later in waiting[index]:
            waits[later].remove(index)
            if not waits[later]:
                heapq.heappush(ready, later)
    if len(order) == len(nodes):
        set_nodes(graph, [nodes[index] for index in order])


def prune(graph: GraphProto) -> None:
    """Remove the nodes and initializers that no output depends on."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(reads(node))
            kept.append(node)
    if len(kept) < len(graph.node):
        set_nodes(graph, kept[::-1])
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
