"""The types, shapes and constants of a model, as it was when a round of rewriting began."""

import copy
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import GraphProto, numpy_helper

from trt_ci.results import Node
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.flow import RANDOM
from trt_runner.models.onnx.sweep.operation import (
    RULES,
    FailsEverywhereError,
    Operation,
    Tensor,
    UndecidedError,
)
from trt_runner.models.onnx.sweep.propagation import Propagation
from trt_runner.models.onnx.weights import values_of
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard
from trt_runner.models.vectors import UNKNOWN
from trt_runner.rewriting.worker.probes import ProbeSweep

MOST_FOLDED = 1 << 20
"""Elements of a constant that a rule may read. A larger one is a weight, and stays as it is."""
_NEVER_FOLDED = {*RANDOM, "Dropout", "If", "Loop", "Scan"}


def name_of(node: ir.Node) -> str:
    """Returns a node's name as results give it."""
    return node.name or next((value.name for value in node.outputs[:1]), "") or node.op_type


class Knowledge:
    def __init__(self, model: ir.Model, sweep: ProbeSweep, folder: Path) -> None:
        self.sweep, self.main_graph, self._folder = sweep, model.graph, folder
        self._working = working = sweep.session.onnx.working
        self.opset = model.opset_imports.get("", 0)
        self.reshaped: list[ir.Value] = []
        # Two subgraphs may use one name, which the working graph has made unique.
        twins: dict[tuple[str, str], deque[str]] = defaultdict(deque)
        for tag, origin in working.origins.items():
            if not origin.inside.startswith("the function"):
                twins[origin.node.name, origin.node.operator].append(tag)
        given = (*model.graph.inputs, *model.graph.initializers.values())
        self._names = {value: value.name for value in given}
        self._nodes: dict[int, ir.Node] = {}
        self._constants: dict[ir.Value, NDArray[Any] | None] = {}
        for node in model.graph.all_nodes():
            if tags := twins[name_of(node), node.op_type]:
                tag = tags.popleft()
                self._names.update(zip(node.outputs, working.nodes[tag].output, strict=False))
                self._nodes[id(working.origins[tag].node)] = node

    def nodes_of(self, reported: Sequence[Node]) -> list[ir.Node]:
        """Returns the nodes that a result lists. They go by identity, since names may repeat."""
        return [self._nodes[id(node)] for node in reported if id(node) in self._nodes]

    def inherit(self, new: ir.Value, old: ir.Value) -> None:
        self._names[new] = self._names.get(old)

    def follows_rewrite(self, value: ir.Value) -> bool:
        """Whether its values come from a tensor whose shape this round has changed."""
        name = self._names.get(value)
        sources = self._working.flow.upstream([name], by_value=True) if name else set()
        return any(self._names.get(each) in sources for each in self.reshaped)

    def is_unused(self, node: ir.Node) -> bool:
        """Whether no output of the model depends on a node."""
        names = {self._names.get(value) for value in node.outputs}
        return None not in names and self._needed.isdisjoint(names)

    @cached_property
    def _needed(self) -> set[str]:
        graphs = walk.all_graphs(self._working.model.graph)
        return self._working.flow.upstream(value.name for each in graphs for value in each.output)

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        known = self._working.element_type(self._names.get(value) or "")
        return ir.DataType(known) if known else value.dtype

    def tensor(self, value: ir.Value) -> Tensor | None:
        return self.sweep.propagation.tensors.get(self._names.get(value) or "")

    def rank(self, value: ir.Value) -> int | None:
        if tensor := self.tensor(value):
            return len(tensor.shape)
        if (inferred := self._working.dims(self._names.get(value) or "")) is not None:
            return len(inferred)
        return None if value.shape is None else len(value.shape)

    def is_stored(self, value: ir.Value) -> bool:
        return ir.convenience.get_const_tensor(value) is not None

    def stored(self, value: ir.Value) -> NDArray[Any] | None:
        """Returns the values of an initializer or a Constant."""
        tensor = ir.convenience.get_const_tensor(value)
        if tensor is None or math.prod(tensor.shape.numpy()) > MOST_FOLDED:
            return None
        return self.values(tensor)

    def values(self, tensor: ir.TensorProtocol) -> NDArray[Any]:
        """Returns a tensor's values, which may lie in a file beside the draft."""
        return values_of(ir.serde.serialize_tensor(tensor), self._folder)

    def constant(self, value: ir.Value) -> NDArray[Any] | None:
        """Returns the values of a tensor that follows from constants, ranks and static sizes."""
        if self.is_stored(value):
            return self.stored(value)
        if value not in self._constants:
            self._constants[value] = self._computed(value)
        return self._constants[value]

    def _computed(self, value: ir.Value) -> NDArray[Any] | None:
        node, name, dtype = value.producer(), self._names.get(value), self.dtype(value)
        if not (node and name) or name in self._working.flow.data:
            return None
        # The shape rules compute floats in another precision than the model does.
        if dtype and not dtype.is_floating_point():
            values, shape = self._proven.static_values(name), self._proven.static_shapes.get(name)
            if values is not None and shape is not None:
                return np.array(values).astype(dtype.numpy()).reshape(shape)
        if node.domain or node.op_type in _NEVER_FOLDED:
            return None
        feed = {given.name: self.constant(given) for given in node.inputs if given is not None}
        if any(values is None for values in feed.values()):
            return None
        from onnx.reference import ReferenceEvaluator

        try:
            evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": self.opset})
            result = evaluator.run([value.name], feed)[0]  # type: ignore[arg-type,index]
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None
        return None if isinstance(result, list) else np.asarray(result)

    @cached_property
    def _proven(self) -> Propagation:
        return _at_any_size(self._working)

    def fails_if(self, condition: ir.Value, *, holds: bool) -> bool:
        """Whether the model fails at every size, if an If's condition has this value."""
        name, rank = self._names.get(condition), self.rank(condition)
        if name is None or rank is None:
            return False
        forced = copy.copy(self._working)
        value = numpy_helper.from_array(np.full([1] * rank, holds))
        forced.constants = forced.constants | {name: value}
        around = set(_holders(forced, name))
        after = set(_failing(forced.model.graph, _at_any_size(forced), around, self.opset))
        return bool(after - set(_failing(forced.model.graph, self._proven, around, self.opset)))


def _at_any_size(working: WorkingGraph) -> Propagation:
    """Returns the shapes with each dynamic size unknown, so that a number in them is proven."""
    shapes = {
        name: tuple(dim if isinstance(dim, int) else UNKNOWN for dim in dims)
        for name, dims in working.inputs.items()
    }
    return Propagation(working, shapes, {}, {})


def _holders(working: WorkingGraph, condition: str) -> Iterator[str]:
    """Yields the first node of each graph that holds all the Ifs with this condition."""
    readers = {node.name for node in working.consumers[condition] if node.op_type == "If"}
    for graph in walk.all_graphs(working.model.graph):
        if readers <= {node.name for node in walk.all_nodes(graph.node)}:
            yield graph.node[0].name


def _failing(
    graph: GraphProto, shapes: Propagation, entered: set[str], opset: int
) -> Iterator[str]:
    """Yields the nodes that are sure to run, and whose operands do not fit.

    A branch is sure to run if its condition is known, or its first node is among ``entered``.
    """
    for node in graph.node:
        if node.op_type == "If":
            known = shapes.static_values(node.input[0])
            for name, value in (("then_branch", True), ("else_branch", False)):
                branch = walk.attribute(node, name)
                if known == [value] or any(each.name in entered for each in branch.node):
                    yield from _failing(branch, shapes, entered, opset)
        elif is_standard(node) and node.op_type in RULES:
            operands = tuple(map(shapes.tensors.get, node.input))
            if node.op_type == "Gemm" and operands[0] and len(operands[0].shape) == 1:
                continue  # ONNX Runtime takes a vector as one row.
            order = walk.attribute(node, "perm")
            if order and operands[0] and len(order) != len(operands[0].shape):
                yield node.name
            try:
                RULES[node.op_type](Operation(node, opset, operands))
            except (FailsEverywhereError, ValueError, IndexError):
                # Where a rule cannot read a node, ONNX's own inference has had its say too.
                yield from [] if node.output[0] in shapes.tensors else [node.name]
            except (UndecidedError, ArithmeticError, KeyError, TypeError):
                continue
