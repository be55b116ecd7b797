"""A graph apart from the names of its nodes and inner tensors, which every export may change."""

from collections.abc import Hashable

from onnx import AttributeProto, NodeProto

from trt_runner.models.graph import Structure
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.flops import is_weight
from trt_runner.models.onnx.working_graph import WorkingGraph


def structure_of(working: WorkingGraph) -> Structure:
    model, constants = working.model, working.constants
    graphs = list(walk.all_graphs(model.graph))
    nodes = [node for node in working.nodes.values() if not constants.keys() & node.output]
    inner = [value.name for graph in graphs[1:] for value in graph.input]
    inner += [name for node in nodes for name in node.output if name]
    numbers = {name: number for number, name in enumerate(inner)}

    def label(name: str) -> Hashable:
        return None if name in constants else numbers.get(name, name)

    wiring = (
        frozenset((entry.domain, entry.version) for entry in model.opset_import),
        frozenset((value.name, value.type.tensor_type.elem_type) for value in model.graph.input),
        frozenset((value.name, label(value.name)) for value in model.graph.output),
        tuple((len(g.node), *(label(v.name) for v in g.output)) for g in graphs[1:]),
        tuple((n.domain, n.op_type, _attributes(n), *map(label, n.input)) for n in nodes),
    )
    # What lies outside the nodes and their constant operands would go unseen.
    hidden = (
        len(model.functions)
        or any(graph.sparse_initializer for graph in graphs)
        or any(value.name in constants for graph in graphs for value in graph.output)
        or any(entry.t.external_data for node in nodes for entry in node.attribute)
    )
    return Structure(
        [(n.op_type, tuple(i for i, x in enumerate(n.input) if x in constants)) for n in nodes],
        [(name, node.name) for node in nodes for name in node.input if name in constants],
        None if hidden else wiring,
        {name for name, tensor in constants.items() if is_weight(tensor)},
        {node.name for node in nodes if node.op_type == "Gather"},
    )


def _attributes(node: NodeProto) -> frozenset[bytes]:
    plain = (entry for entry in node.attribute if entry.type != AttributeProto.GRAPH)
    branches = (entry.name for entry in node.attribute if entry.type == AttributeProto.GRAPH)
    order = f"{','.join(branches)} {[bool(name) for name in node.output]}".encode()
    return frozenset([order, *(entry.SerializeToString() for entry in plain)])
