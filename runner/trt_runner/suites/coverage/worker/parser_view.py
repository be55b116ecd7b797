"""A model as TensorRT's parser sees it: which nodes it imports, and what it knows of a tensor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from onnx import GraphProto, NodeProto, TensorProto

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.suites.coverage.versions.rule import Kind

DYNAMIC = -1
Sizes = Sequence[int | None]
"""An axis is ``DYNAMIC``, or None where it is not even known whether it is."""


class ParserView:
    def __init__(
        self,
        working: WorkingGraph,
        parse: Callable[[], Mapping[str, Sequence[int]]] = dict,
        largest: Mapping[str, int] | None = None,
    ) -> None:
        """``parse`` gives a real parser's shapes. ``largest`` has each named axis's maximum."""
        self.working, self._parse, self._largest = working, parse, largest or {}

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """All nodes, but for those in the branch that an If's constant condition rules out."""
        return list(self._imported(self.working.model.graph.node))

    def affects_outputs(self, node: NodeProto) -> bool:
        return node.name not in self._unread

    def kind(self, node: NodeProto, index: int) -> Kind:
        if index >= len(node.input):
            return "absent"
        if not (name := node.input[index]):
            return "empty"
        if self._is_initializer(name):
            return "initializer"
        return "run-time" if name in self.working.flow.data else "computed"

    def type(self, name: str) -> str:
        return TensorProto.DataType.Name(self.working.element_type(name))

    def rank(self, name: str) -> int | None:
        sizes = self.inferred_sizes(name)
        sizes = self._parsed.get(name) if sizes is None else sizes
        return None if sizes is None else len(sizes)

    def inferred_sizes(self, name: str) -> Sizes | None:
        """Returns what ONNX's shape inference knows, or None if it does not know the rank."""
        if (dims := self.working.dims(name)) is None:
            return None
        dynamic = dims if name in self.working.inputs else self.working.input_axes
        return [
            dim if isinstance(dim, int) else DYNAMIC if dim in dynamic else None for dim in dims
        ]

    def sizes(self, name: str) -> Sizes:
        """Asks the parser where ONNX's inference, which follows no computed shape, gives up."""
        inferred = self.inferred_sizes(name)
        if inferred is not None and None not in inferred:
            return inferred
        return self._parsed.get(name, inferred or ())

    def largest_sizes(self, name: str) -> list[int]:
        """Returns each axis's largest size in the profiles, or 1 where that is not known."""
        labels = dict(enumerate(map(str, self.working.dims(name) or ())))
        return [
            size if size and size != DYNAMIC else self._largest.get(labels.get(axis, ""), 1)
            for axis, size in enumerate(self.sizes(name))
        ]

    @cached_property
    def _parsed(self) -> Mapping[str, Sequence[int]]:
        return self._parse()

    @cached_property
    def _unread(self) -> set[str]:
        graph = self.working.model.graph
        needed = self.working.flow.upstream(self.working.outputs)
        unread = (node for node in graph.node if needed.isdisjoint(node.output))
        return {node.name for node in walk.all_nodes(unread)}

    def _is_initializer(self, name: str) -> bool:
        if (producer := self.working.producers.get(name)) is None:
            return name in self.working.constants
        if branch := self._constant_branch(producer):
            return self._is_initializer(branch.output[list(producer.output).index(name)].name)
        return producer.op_type == "Constant"

    def _constant_branch(self, node: NodeProto) -> GraphProto | None:
        if node.op_type != "If" or self.kind(node, 0) != "initializer":
            return None
        if (condition := self.working.value(node.input[0])) is None:
            return None
        branch: GraphProto = walk.attribute(
            node, "then_branch" if condition.all() else "else_branch"
        )
        return branch

    def _imported(self, nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            yield node
            branch = self._constant_branch(node)
            for graph in [branch] if branch else walk.subgraphs(node):
                yield from self._imported(graph.node)
