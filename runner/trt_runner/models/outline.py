"""A graph as its reader would compare it with another, whatever its file's format."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from trt_ci.results import Node
from trt_runner.models.dataflow import producers_first

INPUT, OUTPUT = "input", "output"
"""The kinds of the nodes that stand for the graph's own inputs and outputs."""
COMPUTED = "computed"
"""The value of an operand that is no constant."""
MOST_VALUES = 8
"""A constant with more values goes by its shape."""
_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean"})
_PER_AXIS = frozenset(
    {"strides", "dilations", "pads", "kernel_shape", "output_padding"}
    | {"stride", "dilation", "padding", "kernel_size"}
)


@dataclass(frozen=True)
class OutlineNode:
    """A node with its constants folded into it."""

    node: Node
    kind: str
    """ONNX's name for its operator, as far as there is one."""
    reads: Sequence[tuple[int, str]] = ()
    """The position and the tensor of each computed operand."""
    outputs: Sequence[str] = ()
    settings: Mapping[str, Hashable] = field(default_factory=dict)
    """Its attributes, small constants and weights' shapes, less those that have their default."""
    defaults: Mapping[str, Hashable] = field(default_factory=dict)
    weights: Sequence[str] = ()
    tag: str = ""
    moves: bool = False
    """It only rearranges or casts values."""
    reads_only_shape: bool = False
    has_subgraphs: bool = False
    custom: bool = False
    """Its operator is none of its format's own."""

    @cached_property
    def label(self) -> int:
        """Equal for two nodes with the same operator and settings."""
        # As numbers, -1 and -2 have one hash.
        return hash((self.node.operator, repr(sorted(self.settings.items()))))

    @property
    def is_interface(self) -> bool:
        return self.kind in (INPUT, OUTPUT)

    def __str__(self) -> str:
        return f"{self.node.name} ({self.node.operator})"


class Edge(NamedTuple):
    node: int
    """The node at the other end."""
    operand: int
    """Its position among the consumer's operands. All are 0 where their order does not matter."""
    output: int
    """Its position among the producer's outputs."""


class Outline:
    """The nodes, numbered in an order that follows from their connections alone."""

    def __init__(
        self,
        nodes: Iterable[OutlineNode],
        value: Callable[[str], Any],
        rank: Callable[[str], int | None],
    ) -> None:
        """``value`` returns a weight's values, and ``rank`` a tensor's rank if it is known."""
        listed, self.value, self.rank = list(nodes), value, rank
        order = producers_first(
            [[name for _, name in node.reads] for node in listed],
            [node.outputs for node in listed],
            (index for index, node in enumerate(listed) if node.kind == OUTPUT),
        )
        self.nodes = [listed[index] for index in order]
        given = {
            name: (index, position)
            for index, node in enumerate(self.nodes)
            for position, name in enumerate(node.outputs)
        }
        self.producers: list[list[Edge]] = [[] for _ in self.nodes]
        self.consumers: list[list[Edge]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for position, name in node.reads:
                if name in given:
                    producer, output = given[name]
                    operand = 0 if node.kind in _COMMUTATIVE else position
                    self.producers[index].append(Edge(producer, operand, output))
                    self.consumers[producer].append(Edge(index, operand, output))

    @cached_property
    def computing(self) -> set[int]:
        """The nodes that work on the values of inputs or weights. The rest prepare shapes."""
        found: set[int] = set()
        for index, node in enumerate(self.nodes):
            fed = any(edge.node in found for edge in self.producers[index])
            is_source = node.is_interface or node.weights or node.has_subgraphs or node.custom
            if is_source or (fed and not node.reads_only_shape):
                found.add(index)
        return found

    @property
    def size(self) -> int:
        return sum(not node.is_interface for node in self.nodes)


def input_node(tensor: str, name: str) -> OutlineNode:
    return OutlineNode(Node(name=name, operator=INPUT), INPUT, outputs=[tensor])


def output_node(tensor: str, name: str) -> OutlineNode:
    return OutlineNode(Node(name=name, operator=OUTPUT), OUTPUT, reads=[(0, tensor)])


def setting(name: str, value: object) -> Hashable:
    """Returns a value in the one form that all its spellings share."""
    if isinstance(value, list | tuple):
        items = tuple(setting(name, item) for item in value)
        is_one = len(items) == 1 or (name in _PER_AXIS and len(set(items)) == 1)
        return items[0] if is_one else items
    if isinstance(value, float):
        # A NaN is not equal to itself, and the last digit of a float32 is noise.
        return float(f"{value:.6g}") if value == value else "NaN"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | str | None) else str(value)
