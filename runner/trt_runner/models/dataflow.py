"""Follows tensors through a model's nodes, whatever its file's format."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

State = TypeVar("State")
Item = TypeVar("Item", bound=Hashable)
ElementKind = Literal["fp16", "bf16", "other float", "bool", "other number", "no number"]
_FLOATS = ("fp16", "bf16", "other float")


@dataclass(frozen=True)
class FlowNode:
    """What a node reads and gives."""

    tag: str
    operator: str
    """ONNX's name, as far as there is one."""
    operands: Sequence[str]
    """In the order that ONNX has for its operator."""
    reads: Sequence[str]
    """The tensors among them, and those that its subgraphs read."""
    outputs: Sequence[str]
    moved: Sequence[str] | None
    """If it only rearranges or casts values, the tensors that hold them."""
    reads_only_shape: bool
    random: Sequence[str]
    """The tags of the nodes that draw random numbers: itself, or those in its subgraphs."""
    inner: Sequence[str] = ()
    """The tags of the nodes in its subgraphs."""
    inner_inputs: Sequence[str] = ()
    captured: Collection[str] = ()
    """The part of ``reads`` that only its subgraphs read."""


@dataclass(frozen=True)
class Dataflow:
    """The producers and consumers of a model's tensors, and the walks along them."""

    nodes: Mapping[str, FlowNode]
    """By tag, in an order in which they can run."""
    inputs: Sequence[str]
    constants: Collection[str]
    kind: Callable[[str], ElementKind]
    """Returns what a tensor holds."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The tensor behind each output whose name is no tensor's."""

    @cached_property
    def _producers(self) -> dict[str, FlowNode]:
        return {name: node for node in self.nodes.values() for name in node.outputs if name}

    @cached_property
    def _consumers(self) -> dict[str, list[str]]:
        consumers: dict[str, list[str]] = {}
        for node in self.nodes.values():
            for name in set(node.reads).difference(node.captured):
                consumers.setdefault(name, []).append(node.tag)
        return consumers

    def resolved(self, name: str) -> str:
        """Returns the tensor that a name stands for."""
        return self.aliases.get(name, name)

    def producer(self, tensor: str) -> str | None:
        """Returns the tag of the node that gives a tensor."""
        node = self._producers.get(self.resolved(tensor))
        return node.tag if node else None

    def consumers(self, tensor: str) -> list[str]:
        """Returns the tags of the nodes that read a tensor."""
        return self._consumers.get(tensor, [])

    def operands(self, tensor: str) -> Sequence[str]:
        """Returns what a tensor's producer reads."""
        node = self._producers.get(self.resolved(tensor))
        return node.reads if node else []

    def with_inner(self, tags: Iterable[str]) -> set[str]:
        """Returns these nodes' tags, and those of the nodes in their subgraphs."""
        return {each for tag in tags if tag in self.nodes for each in (tag, *self.nodes[tag].inner)}

    def upstream(self, tensors: Iterable[str], *, by_value: bool = False) -> set[str]:
        """Returns these tensors and all that they are computed from.

        ``by_value`` stops where only a shape is read.
        """
        return self._back(
            tensors, lambda node: () if by_value and node.reads_only_shape else node.reads
        )

    def onward(
        self,
        starts: Iterable[str],
        state: State,
        step: Callable[[FlowNode, int, State], State | None],
    ) -> Iterator[tuple[FlowNode, int, State]]:
        """Yields each consumer, the position of its operand, and the state that reaches it.

        ``step`` takes those three, and returns the state of the node's outputs, or None to stop.
        """
        pending = [(name, state) for name in starts]
        seen = {name for name, _ in pending}
        while pending:
            tensor, state = pending.pop()
            for node in map(self.nodes.__getitem__, self.consumers(tensor)):
                yield node, (position := list(node.operands).index(tensor)), state
                if (later := step(node, position, state)) is not None:
                    pending += [(name, later) for name in node.outputs if name not in seen]
                    seen.update(node.outputs)

    def carrying(self, sources: Iterable[str]) -> set[str]:
        """Returns the tensors that depend on these tensors' values, not only on their shapes."""
        found = set(sources)
        for node in self.nodes.values():
            if not node.reads_only_shape and found.intersection(node.reads):
                found.update(node.outputs, node.inner_inputs)
        return found | {name for name, tensor in self.aliases.items() if tensor in found}

    @cached_property
    def data(self) -> set[str]:
        """The tensors that depend on the values of the model's inputs."""
        return self.carrying(self.inputs)

    def producing_operators(self, tensor: str) -> frozenset[str]:
        """Returns the operators that computed a tensor's values, before any move or cast."""
        nodes = map(self._producers.get, self._back([tensor], lambda node: node.moved or ()))
        return frozenset(node.operator for node in nodes if node and node.moved is None)

    def numbers_before(self, tensors: Iterable[str]) -> list[str]:
        """Returns the computed numeric tensors on the way to these, in the order of computing."""
        before = self.upstream(tensors)
        computed = (name for name, node in self._producers.items() if node.operator != "Constant")
        return [name for name in computed if name in before and self.kind(name) != "no number"]

    def floats_before(self, tensors: Iterable[str]) -> list[str]:
        """Returns the computed float tensors on the way to these, in the order of computing."""
        return self.floats(self.numbers_before(tensors))

    def float_sources(self, tensors: Iterable[str]) -> list[str]:
        """Returns the float inputs and constants that these tensors are computed from."""
        before = self.upstream(tensors)
        return self.floats(name for name in (*self.inputs, *self.constants) if name in before)

    def floats(self, tensors: Iterable[str]) -> list[str]:
        return [name for name in tensors if self.kind(name) in _FLOATS]

    def random_nodes(self, outputs: Iterable[str]) -> dict[str, list[str]]:
        """Returns, for each of these outputs that is random, the nodes that make it so."""
        sources, found = [node for node in self.nodes.values() if node.random], {}
        for name in outputs if sources else ():
            before = self.upstream([name], by_value=True)
            if reaching := [node for node in sources if before.intersection(node.outputs)]:
                found[name] = [tag for node in reaching for tag in node.random]
        return found

    def _back(self, tensors: Iterable[str], step: Callable[[FlowNode], Iterable[str]]) -> set[str]:
        """Returns these tensors, and all that ``step`` leads to from producer to producer."""
        starts, producers = map(self.resolved, tensors), self._producers
        return set(reachable(starts, lambda n: step(producers[n]) if n in producers else ()))


def reachable(starts: Iterable[Item], neighbors: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Returns the starts and all that ``neighbors`` leads to from them, the nearest first."""
    found = list(seen := dict.fromkeys(starts))
    for item in found:
        for other in neighbors(item):
            if other not in seen:
                seen[other] = None
                found.append(other)
    return found


def producers_first(
    reads: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]], roots: Iterable[int] = ()
) -> list[int]:
    """Returns the nodes' indices with each after its producers, depth first from ``roots``."""
    producer = {name: index for index, names in enumerate(outputs) for name in names}
    pending = [(index, False) for index in reversed([*roots, *range(len(reads))])]
    seen, order = set(), []
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            order.append(index)
        elif index not in seen:
            seen.add(index)
            pending.append((index, True))
            pending += [(producer[n], False) for n in reversed(reads[index]) if n in producer]
    return order
