"""What a rule is given: the matched node, what is known of its tensors, and a builder."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnxscript import TapeBuilder

from trt_ci.results import Node
from trt_runner.models.onnx.sweep.operation import Tensor
from trt_runner.models.onnx.weights import values_of
from trt_runner.models.sweep import Dims
from trt_runner.rewriting.worker.probes import ProbeSweep

_MOST_FOLDED = 1 << 20
"""Elements of a constant that a rule may read. A larger one is a weight, and stays as it is."""


class RefusalError(Exception):
    """A rule matches, and cannot keep the answers. The text says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def name_of(node: ir.Node) -> str:
    """Returns a node's name as results give it."""
    return node.name or next((value.name for value in node.outputs[:1]), "") or node.op_type


def is_a(node: ir.Node | None, *operators: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in operators


def producers(value: ir.Value) -> Iterator[ir.Value]:
    """Yields the value, the first input of its producer, and so on."""
    found: ir.Value | None = value
    while found is not None:
        yield found
        node = found.producer()
        found = node.inputs[0] if node and node.inputs else None


class Knowledge:
    """The types, shapes and constants of a model, as it was when a round began."""

    def __init__(self, model: ir.Model, sweep: ProbeSweep, folder: Path) -> None:
        self.sweep, self._folder = sweep, folder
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

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether it depends on no input of the model, not even on a shape."""
        name, flow = self._names.get(value), self._working.flow
        return name is not None and flow.upstream([name]).isdisjoint(flow.inputs)

    def stored(self, value: ir.Value) -> NDArray[Any] | None:
        """Returns the values of an initializer or a Constant."""
        tensor = ir.convenience.get_const_tensor(value)
        if tensor is None or math.prod(tensor.shape.numpy()) > _MOST_FOLDED:
            return None
        return values_of(ir.serde.serialize_tensor(tensor), self._folder)

    def constant(self, value: ir.Value) -> NDArray[Any] | None:
        """Returns the values of a tensor that follows from constants and static shapes."""
        if self.is_stored(value):
            return self.stored(value)
        name, dtype, swept = self._names.get(value) or "", self.dtype(value), self.sweep.propagation
        values, shape = swept.static_values(name), swept.static_shapes.get(name)
        if dtype and values is not None and shape is not None:
            return np.array(values, dtype.numpy()).reshape(shape)
        return self._evaluated(value)

    def _evaluated(self, value: ir.Value) -> NDArray[Any] | None:
        if not ((node := value.producer()) and node.domain == "" and self.is_fixed(value)):
            return None
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "If", "Loop", "Scan")):
            return None
        feed = {given.name: self.constant(given) for given in node.inputs if given is not None}
        if any(values is None for values in feed.values()):
            return None
        from onnx.reference import ReferenceEvaluator

        try:
            evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": self.opset})
            return np.asarray(evaluator.run([value.name], feed)[0])  # type: ignore[arg-type,index]
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None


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
        require(onnx.defs.has(op_type, opset), f"opset {opset} has no {op_type}")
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

    def size(self, value: ir.Value, axis: int) -> Any:
        """Returns the size of one axis, as a tensor of one element."""
        return self.Gather(self.Shape(value), [axis], axis=0)

    def positions(self, size: ir.Value) -> Any:
        """Returns 0, 1, 2 and so on, below a size of one element."""
        return self.Range(0, self.Squeeze(size, axes=[0]), 1)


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

    def covers(self, nodes: set[ir.Node]) -> bool:
        return not nodes.isdisjoint([self.node, *self.matched])

    @property
    def opset(self) -> int:
        return self.known.opset

    def inputs(self, count: int) -> list[Any]:
        """Returns so many of the node's inputs, with None for each that it omits."""
        return [*self.node.inputs, *[None] * count][:count]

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
