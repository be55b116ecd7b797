"""The part of an input's ``Usage`` that takes ONNX's own shapes and attributes."""

from dataclasses import dataclass
from functools import cached_property

from onnx import TensorProto

from trt_runner.models.dataflow import FlowNode
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec
from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.onnx.walk import attribute
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard
from trt_runner.models.profiles import is_anonymous
from trt_runner.models.usage import REARRANGES, Usage

_INDEXES = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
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
    return _Usage(spec, working.flow, working.value, working).domain()


@dataclass(frozen=True)
class _Usage(Usage):
    working: WorkingGraph

    def dims(self, tensor: str) -> list[int | str]:
        return [dim or "" for dim in self.working.dims(tensor) or []]

    def indexed(self, node: FlowNode, position: int) -> list[tuple[int | str, int]]:
        kind, proto = node.operator, self.working.nodes[node.tag]
        if kind == "OneHot" and position == 0:
            return [(int(depth), 0)] if (depth := self.scalar(node.operands[1])) else []
        if (kind, position) in (("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)):
            # A length indexes its axis from 1.
            axis = attribute(proto, "time_axis", 0) or attribute(proto, "layout", 0)
            return [(size, -1) for size in self.dims(node.operands[0])[axis : axis + 1]]
        if kind not in _INDEXES or position != 1 or not (data := self.dims(node.operands[0])):
            return []
        if kind.endswith("ND"):
            first, depth_of = attribute(proto, "batch_dims", 0), self.dims(node.operands[1])[-1:]
            count = depth_of[0] if depth_of and isinstance(depth_of[0], int) else len(data)
            return [(size, 0) for size in data[first : first + count]]
        return [(data[attribute(proto, "axis", 0) % len(data)], 0)]

    def positions(self) -> int | str | None:
        return self._positions

    @cached_property
    def _positions(self) -> int | str | None:
        """Doubles each dimension in turn to find it, since layers between may have scaled it."""
        dims = {
            name: [f"{name}:{n}" if is_anonymous(dim or None) else dim for n, dim in enumerate(own)]
            for name, own in self.working.inputs.items()
        }

        def shape(doubled: str) -> tuple[int, ...]:
            shapes = {
                name: [d if isinstance(d, int) else _SOME_SIZE * (1 + (d == doubled)) for d in axes]
                for name, axes in dims.items()
            }
            return at_one_shape(self.working, shapes).static_shapes.get(compared, ())

        if not ((compared := self.compared[0] if self.compared else "") and (usual := shape(""))):
            return None
        dynamic = dict.fromkeys(d for axes in dims.values() for d in axes if isinstance(d, str))
        others = (d for d in dynamic if d not in dims[self.spec.name] and not d.endswith(":0"))
        longest = max(size for size in (*usual, 1) if size != _SOME_SIZE)
        return next((name for name in others if shape(name) not in (usual, ())), longest)

    def stays_finite(self) -> bool:
        def is_safe(node: FlowNode, position: int) -> bool:
            kind, proto = node.operator, self.working.nodes[node.tag]
            if not is_standard(proto):
                return False
            if kind.endswith("Normalization") and kind != "BatchNormalization":
                guarded = not kind.startswith(("Lp", "MeanVariance"))
                return guarded and attribute(proto, "epsilon", 1) > 0
            if kind == "Cast":
                # A mask made of the values may hide a whole row.
                return attribute(proto, "to") in (TensorProto.FLOAT, TensorProto.FLOAT16)
            return kind in _STAY_FINITE or (kind, position) == ("Div", 0)

        return all(is_safe(*use) for use in self.readers(alone=False))
