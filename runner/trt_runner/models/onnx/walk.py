"""Reads and edits the protos of a model, subgraphs and functions included."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from trt_runner.models.dataflow import producers_first

STANDARD_DOMAINS = ("", "ai.onnx")
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yields each node, followed by those inside it."""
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
    """Returns the names of a graph's inputs and initializers."""
    tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return {value.name for value in graph.input} | {tensor.name for tensor in tensors}


def reads(node: NodeProto) -> list[str]:
    """Returns a node's inputs, and what its subgraphs take from outside themselves."""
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


def dims_of(kind: TypeProto | None) -> list[int | str | None] | None:
    """Returns each axis as a size, a name or None. Returns None if the rank is unknown."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    ]


def opset(model: ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), 0)


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def set_field(
    message: GraphProto | NodeProto | ModelProto, field: str, items: Iterable[Any]
) -> None:
    """Replaces a repeated field. The items may be its own."""
    holder = type(message)(**{field: items})  # type: ignore[arg-type]
    message.ClearField(field)
    getattr(message, field).extend(getattr(holder, field))


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    set_field(graph, "node", nodes)


def sort_nodes(graph: GraphProto) -> None:
    """Puts the nodes into an order in which they can run, unless they have one."""
    nodes = list(graph.node)
    order = producers_first([reads(node) for node in nodes], [node.output for node in nodes])
    if order != sorted(order):
        set_nodes(graph, [nodes[index] for index in order])


def prune(graph: GraphProto) -> None:
    """Removes the nodes and initializers that no output depends on."""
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
