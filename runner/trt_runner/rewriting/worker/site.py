"""What a rule is given: the matched node, what is known of its tensors, and a builder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnxscript import TapeBuilder

from trt_runner.models.sweep import Dims
from trt_runner.rewriting.worker.knowledge import Knowledge

SOURCE = "source"
"""In the ``meta`` of a new subgraph, or of a node that was copied from one: where it comes from."""


class RefusalError(Exception):
    """A rule matches, and cannot keep the answers. The text says why."""


class OldOpsetError(RefusalError):
    """A rule needs a newer opset than the model has."""

    def __init__(self, opset: int) -> None:
        super().__init__(f"it needs opset {opset}")
        self.opset = opset


def require(condition: object, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def is_a(node: ir.Node | None, *operators: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in operators


def subgraphs(node: ir.Node) -> dict[str, ir.Graph]:
    graphs = (each for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH)
    return {each.name: each.as_graph() for each in graphs}


def inner_nodes(node: ir.Node) -> list[ir.Node]:
    return [inner for graph in subgraphs(node).values() for inner in graph.all_nodes()]


def producers(value: ir.Value) -> Iterator[ir.Value]:
    """Yields the value, the first input of its producer, and so on."""
    found: ir.Value | None = value
    while found is not None:
        yield found
        node = found.producer()
        found = node.inputs[0] if node and node.inputs else None


class Builder(TapeBuilder):
    """Records new nodes, and hides what differs between opsets.

    A keyword that the opset takes as an input, such as ``axes``, becomes one. A number, list or
    array becomes a Constant: INT64 for Python's integers, and the site's type for its floats.
    """

    def __init__(self, site: "Site") -> None:
        super().__init__()
        self._site = site

    def op(self, op_type: str, /, *args: Any, **kwargs: Any) -> Any:
        opset, inputs = self._site.opset, list(args)
        require(onnx.defs.has(op_type), f"ONNX has no {op_type}")
        if not onnx.defs.has(op_type, opset):
            raise OldOpsetError(next(v for v in count(opset) if onnx.defs.has(op_type, v)))
        for index, formal in enumerate(onnx.defs.get_schema(op_type, opset).inputs):
            if formal.name in kwargs:
                inputs += [None] * (index + 1 - len(inputs))
                inputs[index] = kwargs.pop(formal.name)
        return super().op(op_type, *map(self.value, inputs), **kwargs)

    def value(self, given: Any) -> Any:
        if given is None or isinstance(given, ir.Value):
            return given
        if isinstance(given, ir.TensorProtocol):
            return super().op("Constant", value=given)
        array = np.asarray(given)
        if isinstance(given, list | tuple) and not given:
            array = array.astype(np.int64)
        elif not isinstance(given, np.ndarray | np.generic) and array.dtype.kind == "f":
            array = array.astype(self._site.float_type.numpy())
        return super().op("Constant", value=ir.tensor(array))

    def copy(self, node: ir.Node, inputs: Sequence[Any] | None = None, **changes: Any) -> list[Any]:
        """Returns the outputs of a node like this one. An attribute of None is removed."""
        given = list(node.inputs if inputs is None else inputs)
        while given and given[-1] is None:
            given.pop()
        outputs = max(index for index, value in enumerate(node.outputs) if value.name) + 1
        attributes = {k: v for k, v in (dict(node.attributes) | changes).items() if v is not None}
        values = [self.value(each) for each in given]
        made = self.call_op(node.op_type, values, attributes, node.domain, outputs=outputs)
        return [made] if isinstance(made, ir.Value) else list(made)

    def inline(
        self, graph: ir.Graph, given: Mapping[Any, Any], outputs: Sequence[ir.Value] = ()
    ) -> list[Any]:
        """Copies a subgraph's nodes, with ``given`` values in the place of others.

        Returns its outputs, or these tensors of it. A node that reads an input which is not given
        is left out.
        """
        stored = {value: self.value(value.const_value) for value in graph.initializers.values()}
        made: dict[Any, Any] = {**stored, **given}
        lacking = set(graph.inputs) - made.keys()
        for node in graph:
            if lacking.intersection(node.inputs):
                lacking.update(node.outputs)
                continue
            inner = {
                name: self._site.subgraph(each.inputs, partial(_cloned, each, made))
                for name, each in subgraphs(node).items()
            }
            copies = self.copy(node, [made.get(value, value) for value in node.inputs], **inner)
            copies[0].producer().meta[SOURCE] = node
            made.update(zip(node.outputs, copies, strict=False))
        return [made.get(value, value) for value in outputs or graph.outputs]

    def size(self, value: ir.Value, axis: int) -> Any:
        """Returns the size of one axis, as a tensor of one element."""
        return self.Gather(self.Shape(value), [axis], axis=0)

    def positions(self, size: ir.Value) -> Any:
        """Returns 0, 1, 2 and so on, below a size of one element."""
        return self.Range(0, self.Squeeze(size, axes=[0]), 1)


def _cloned(graph: ir.Graph, outer: Mapping[Any, Any], site: "Site", *inputs: Any) -> list[Any]:
    return site.op.inline(graph, {**outer, **dict(zip(graph.inputs, inputs, strict=True))})


@dataclass
class Site:
    node: ir.Node
    known: Knowledge
    bindings: Mapping[str, Any] = field(default_factory=dict)
    """The values that the pattern names."""
    matched: list[ir.Node] = field(default_factory=list)
    """Further nodes that the match covers. An error may name any of them."""

    @cached_property
    def op(self) -> Builder:
        return Builder(self)

    def at(self, node: ir.Node) -> "Site":
        """Returns the site of another node, whose new nodes go to this one's builder."""
        other = Site(node, self.known)
        other.op = self.op
        return other

    def subgraph(self, like: Sequence[ir.Value], build: Callable[..., Sequence[Any]]) -> ir.Graph:
        """Returns a new graph. ``build`` takes a site and the inputs, and returns the outputs."""
        inner = replace(self)
        inputs = [ir.Value(type=value.type, shape=value.shape) for value in like]
        # Each output must be a tensor of the graph's own, and no other output as well.
        outputs = [inner.op.Identity(value) for value in build(inner, *inputs)]
        graph = ir.Graph(inputs, outputs, nodes=inner.op.nodes, name="body")
        graph.meta[SOURCE] = self.node
        return graph

    def covers(self, nodes: set[ir.Node]) -> bool:
        return not nodes.isdisjoint([self.node, *self.matched])

    @property
    def opset(self) -> int:
        return self.known.opset

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise OldOpsetError(opset)

    def inputs(self, number: int) -> list[Any]:
        """Returns so many of the node's inputs, with None for each that it omits."""
        return [*self.node.inputs, *[None] * number][:number]

    def floats(self, name: str) -> NDArray[np.float32]:
        """Returns an attribute's numbers, and none if it is absent."""
        return np.array(self.attribute(name, []), np.float32)

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        return default if found is None else found.value

    def is_read(self, index: int) -> bool:
        """Whether the node has this output, and something needs it."""
        outputs = self.node.outputs[index : index + 1]
        return any(value.uses() or value.is_graph_output() for value in outputs)

    @cached_property
    def float_type(self) -> ir.DataType:
        """The type that the node computes in. A fused node before it hides its input's type."""
        own = [value for value in (*self.node.inputs, *self.node.outputs) if value is not None]
        types = map(self.known.dtype, (*own, *producers(own[0])))
        found = next((dtype for dtype in types if dtype and dtype.is_floating_point()), None)
        if found is None:
            raise RefusalError("its type is not known")
        return found

    @property
    def largest_float(self) -> float:
        return float(ml_dtypes.finfo(self.float_type.numpy()).max)  # type: ignore[no-untyped-call]

    def dtype(self, value: ir.Value) -> ir.DataType:
        if (dtype := self.known.dtype(value)) is None:
            raise RefusalError(f"the type of {value.name} is not known")
        return dtype

    def rank(self, value: ir.Value) -> int:
        if (rank := self.known.rank(value)) is None:
            raise RefusalError(f"the rank of {value.name} is not known")
        return rank

    def shape(self, value: ir.Value) -> Dims:
        if (tensor := self.known.tensor(value)) is None:
            raise RefusalError(f"the shape of {value.name} is not known")
        return tensor.shape

    def static_size(self, value: ir.Value, axis: int) -> int:
        if not isinstance(size := self.shape(value)[axis], int):
            raise RefusalError(f"axis {axis} of {value.name} is dynamic")
        return size

    def constant(self, value: ir.Value) -> NDArray[Any]:
        if (values := self.known.constant(value)) is None:
            raise RefusalError(f"{value.name} is no constant")
        return values
