"""Works out from the graph which values an input may take."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import NodeProto, TensorProto

from trt_runner.models.domains import (
    HIDING_SCORE,
    Domain,
    EmbeddingTable,
    Usage,
    is_pixel_scale,
    may_count,
    unindexed_domain,
)
from trt_runner.models.facts import TensorSpec
from trt_runner.models.onnx.walk import attribute
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard
from trt_runner.models.profiles import is_anonymous

REARRANGES = {
    "Cast",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Pad",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
_INDEXES = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_ORDERS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_COMPARES = ("Equal", *_ORDERS)
_STAY_FINITE = REARRANGES.union(
    """Abs Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose Cos DepthToSpace
    DequantizeLinear Einsum Erf Gelu Gemm GlobalAveragePool GlobalMaxPool GRU HardSigmoid HardSwish
    LeakyRelu LSTM MatMul Max MaxPool Min Mul Neg PRelu QuantizeLinear ReduceMax ReduceMean
    ReduceMin ReduceSum Relu Resize Sigmoid Sin Softmax SpaceToDepth Sub Sum Tanh
    """.split()  # noqa: SIM905
)
_SOME_SIZE = 192
"""Strided layers can halve it six times."""


def domain_of(spec: TensorSpec, working: WorkingGraph) -> Domain:
    uses, usage = list(_uses(spec.name, working)), _Usage(spec, working)
    tables = tuple(
        EmbeddingTable(size, scale, offset + shift)
        for node, position, scale, offset in uses
        for size, shift in _indexed(node, position, working)
    )
    if tables:
        return Domain(tables, usage=usage)
    switches = any(
        (node.op_type == "Cast" and attribute(node, "to") == TensorProto.BOOL)
        or (node.op_type == "Sub" and position == 1 and _scalar(node.input[0], working) == 1)
        for node, position, _, _ in uses
    )
    gates = any(
        node.op_type in _COMPARES
        or (node.op_type == "Mul" and node.input[1 - position] not in working.constants)
        for node, position, _, _ in uses
    )
    counts = may_count(spec) and usage.compared_positions is not None
    return unindexed_domain(spec, usage, switches=switches, gates=gates, counts=counts)


@dataclass(frozen=True)
class _Usage(Usage):
    spec: TensorSpec
    working: WorkingGraph

    def _readers(self, *, alone: bool) -> list[tuple[NodeProto, int]]:
        """Returns each node that its values reach, with the operand, in the order of running.

        ``alone`` stops where the values of another input join them.
        """
        flow = self.working.flow
        own = flow.carrying([self.spec.name])
        if alone:
            own -= flow.carrying(name for name in flow.inputs if name != self.spec.name)
        return [
            (node, position)
            for tag, node in self.working.nodes.items()
            if not flow.nodes[tag].reads_only_shape
            for position, name in enumerate(node.input)
            if name in own
        ]

    @cached_property
    def compared_positions(self) -> str | None:
        """The tensor of positions 0, 1, 2, ... that a comparison sets against it."""
        working = self.working
        for node, position in self._readers(alone=True):
            if node.op_type in _ORDERS:
                other = node.input[1 - position]
                sources = working.flow.upstream([other], by_value=True)
                alone = sources.intersection(working.flow.inputs) <= {self.spec.name}
                if alone and any(_counts_up(name, working) for name in sources):
                    return other
        return None

    def positions(self) -> int | str | None:
        return self._positions

    @cached_property
    def _positions(self) -> int | str | None:
        """Found by doubling each dimension in turn, since layers between may have scaled it."""
        from trt_runner.models.onnx.static_shapes import static_graph

        dims = {
            value.name: [
                dim.dim_value
                or (f"{value.name}:{index}" if is_anonymous(dim.dim_param) else dim.dim_param)
                for index, dim in enumerate(value.type.tensor_type.shape.dim)
            ]
            for value in self.working.model.graph.input
        }

        def shape(doubled: str) -> tuple[int, ...]:
            shapes = {
                name: [d if isinstance(d, int) else _SOME_SIZE * (1 + (d == doubled)) for d in axes]
                for name, axes in dims.items()
            }
            tensor = static_graph(self.working, shapes, {}).tensors.get(compared)
            return tensor.shape if tensor else ()

        if not ((compared := self.compared_positions or "") and (usual := shape(""))):
            return None
        dynamic = dict.fromkeys(d for axes in dims.values() for d in axes if isinstance(d, str))
        others = (d for d in dynamic if d not in dims[self.spec.name] and not d.endswith(":0"))
        longest = max(size for size in (*usual, 1) if size != _SOME_SIZE)
        return next((name for name in others if shape(name) not in (usual, ())), longest)

    def padding_token(self) -> int | None:
        for node, position, scale, offset in _uses(self.spec.name, self.working):
            if (scale, offset) != (1, 0):
                continue
            if node.op_type == "Cast" and attribute(node, "to") == TensorProto.BOOL:
                return 0
            compares = node.op_type == "Equal" or (node.op_type, position) == ("Greater", 0)
            if compares and (token := _scalar(node.input[1 - position], self.working)) is not None:
                return int(token)
        return None

    def _onward(self, names: Iterable[str], operators: Collection[str]) -> list[NodeProto]:
        """Returns the nodes that read these tensors, also through rearranging and ``operators``."""
        found: dict[str, NodeProto] = {}
        pending = list(names)
        while pending:
            for node in self.working.consumers.get(name := pending.pop(), []):
                moves = node.op_type in REARRANGES and node.input[0] == name
                if node.name not in found and (moves or node.op_type in operators):
                    pending += node.output
                found[node.name] = node
        return list(found.values())

    def is_added_to_scores(self) -> bool:
        readers = self._onward([self.spec.name], ("Where",))
        sums = (node.output[0] for node in readers if node.op_type in ("Add", "Sum"))
        # Exporters join it with a causal mask or a bias, and scale or guard the sum.
        later = self._onward(sums, ("Add", "Clip", "Div", "Max", "Min", "Mul", "Sum", "Where"))
        fused = any(node.op_type == "Attention" for node in (*readers, *later))
        return fused or any(node.op_type == "Softmax" for node in later)

    def hiding_value(self) -> int | None:
        direct = self._onward([self.spec.name], ())
        inverted = self._onward((node.output[0] for node in direct if node.op_type == "Sub"), ())
        for value, readers in enumerate((inverted, direct)):
            factors = (name for node in readers if node.op_type == "Mul" for name in node.input)
            if any((_scalar(name, self.working) or 0) <= HIDING_SCORE for name in factors):
                return value
        return None

    def scales_pixels(self) -> bool:
        for node, position in self._readers(alone=True):
            if node.op_type not in ("Add", "Div", "Mul", "Sub"):
                continue
            constant = self.working.constants.get(name := node.input[1 - position])
            if constant is None or not 0 < np.prod(constant.dims) <= 4:
                continue
            values = np.abs(np.asarray(self.working.value(name), float)).ravel()
            if node.op_type in ("Add", "Sub"):
                # The mean color of photographs.
                if values.size == 3 and ((values > 100) & (values < 130)).all():
                    return True
            elif values.all():
                divisors = values if node.op_type == "Div" else 1 / values
                if all(map(is_pixel_scale, 1 / divisors)):
                    return False  # It is the graph that brings them up to 255.
                if all(map(is_pixel_scale, divisors)):
                    return True
        return False

    def stays_finite(self) -> bool:
        def is_safe(node: NodeProto, position: int) -> bool:
            if node.op_type.endswith("Normalization") and node.op_type != "BatchNormalization":
                guarded = not node.op_type.startswith(("Lp", "MeanVariance"))
                return guarded and attribute(node, "epsilon", 1) > 0
            if node.op_type == "Cast":
                # A mask made of the values may hide a whole row.
                return attribute(node, "to") in (TensorProto.FLOAT, TensorProto.FLOAT16)
            return node.op_type in _STAY_FINITE or (node.op_type, position) == ("Div", 0)

        return all(is_standard(use[0]) and is_safe(*use) for use in self._readers(alone=False))


def _counts_up(name: str, working: WorkingGraph) -> bool:
    if (constant := working.constants.get(name)) is None:
        return name in working.producers and working.producers[name].op_type in ("CumSum", "Range")
    if sum(size > 1 for size in constant.dims) != 1:
        return False
    values = np.ravel(np.asarray(working.value(name)))
    return bool(values.dtype.kind in "iuf" and values[0] in (0, 1) and (np.diff(values) == 1).all())


def _scalar(name: str, working: WorkingGraph) -> float | None:
    tensor = working.constants.get(name)
    if tensor is None or any(size != 1 for size in tensor.dims):
        return None
    value = working.value(name)
    return None if value is None else float(value.item())


def _uses(name: str, working: WorkingGraph) -> Iterator[tuple[NodeProto, int, int, int]]:
    """Each node that reads the input's values, with the operand and the scale and offset so far."""
    pending, seen = [(name, 1, 0)], {name}
    while pending:
        tensor, scale, offset = pending.pop()
        for node in working.consumers.get(tensor, []):
            position = list(node.input).index(tensor)
            yield node, position, scale, offset
            if onward := _through(node, position, scale, offset, working):
                pending += [(output, *onward) for output in node.output if output not in seen]
                seen.update(node.output)


def _through(
    node: NodeProto, position: int, scale: int, offset: int, working: WorkingGraph
) -> tuple[int, int] | None:
    kind = node.op_type
    if (kind in REARRANGES and position == 0) or kind == "Concat" or (kind == "Where" and position):
        return scale, offset
    if kind not in ("Add", "Sub", "Mul"):
        return None
    other = _scalar(node.input[1 - position], working)
    if other is None or not other.is_integer():
        return None
    if kind == "Mul":
        return (scale * int(other), offset * int(other)) if other > 0 else None
    if kind == "Add":
        return scale, offset + int(other)
    return (scale, offset - int(other)) if position == 0 else None


def _indexed(node: NodeProto, position: int, working: WorkingGraph) -> list[tuple[int | str, int]]:
    """The sizes that this operand indexes. A length indexes its axis from 1."""

    def dims(name: str) -> list[int | str]:
        known = working.types[name].tensor_type.shape.dim if name in working.types else []
        return [dim.dim_value or dim.dim_param for dim in known]

    kind = node.op_type
    if kind == "OneHot" and position == 0:
        return [(int(depth), 0)] if (depth := _scalar(node.input[1], working)) else []
    if (kind, position) in (("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)):
        axis = attribute(node, "time_axis", 0) or attribute(node, "layout", 0)
        return [(size, -1) for size in dims(node.input[0])[axis : axis + 1]]
    if kind not in _INDEXES or position != 1 or not (data := dims(node.input[0])):
        return []
    if kind.endswith("ND"):
        first, depth_of = attribute(node, "batch_dims", 0), dims(node.input[1])[-1:]
        count = depth_of[0] if depth_of and isinstance(depth_of[0], int) else len(data)
        return [(size, 0) for size in data[first : first + count]]
    return [(data[attribute(node, "axis", 0) % len(data)], 0)]
