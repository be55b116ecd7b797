"""Finds the tensors whose deployed type may not hold their values, and the forms that tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto, TensorProto, helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter
from trt_runner.models.onnx.network import OnnxNetwork
from trt_runner.models.onnx.retype import Retyping
from trt_runner.models.onnx.value_ranges import FP32_INTEGERS, Bounds
from trt_runner.models.onnx.working_graph import WorkingGraph

_T = TensorProto
_WIDER: dict[int, int] = {_T.FLOAT: _T.DOUBLE}
_WIDER |= dict.fromkeys((_T.INT8, _T.UINT8, _T.INT16, _T.UINT16, _T.INT32, _T.UINT32), _T.INT64)
_CASTS = ("Cast", "CastLike")
_ARITHMETIC = (*_CASTS, "Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "CumSum", "ReduceSum")


@dataclass(frozen=True)
class Suspect:
    """A tensor that may have values beyond the integers of its type."""

    tensor: str
    tag: str
    """The node that makes it or, for an input or a constant, the first that reads it."""
    dtype: str
    """As the model declares it."""
    holds: tuple[int, int]
    in_subgraph: bool


class Narrowing:
    def __init__(
        self, working: WorkingGraph, bounds: Mapping[str, Bounds], has_int64: bool
    ) -> None:
        """Without ``has_int64``, every INT64 tensor is deployed as INT32."""
        self._working, self._bounds = working, bounds
        graph = working.model.graph
        self._outer = walk.given_names(graph) | {name for n in graph.node for name in n.output}
        self._holds = {kind: _integers_of(kind) for kind in _WIDER}
        if not has_int64:
            self._holds[_T.INT64] = self._holds[_T.INT32]
        found: dict[str, Suspect] = {}
        for node in working.nodes.values():
            for name in self._at_risk(node):
                if name not in found and (suspect := self._suspect(name, node)):
                    found[name] = suspect
        self.suspects = list(found.values())
        """In the order of computing."""

    def _at_risk(self, node: NodeProto) -> list[str]:
        """Returns the tensors whose values count. A Slice's huge end, say, may be clamped."""
        working, computes = self._working, node.op_type in _ARITHMETIC
        given = [
            name
            for name in node.input
            if name in working.flow.inputs or (computes and name in working.constants)
        ]
        return given + [name for name in node.output if computes or name in working.outputs]

    def _suspect(self, name: str, node: NodeProto) -> Suspect | None:
        kind, bounds = self._working.element_type(name), self._bounds.get(name)
        if not (bounds and bounds.whole and (holds := self._holds.get(kind))):
            return None
        if holds[0] <= bounds.low and bounds.high <= holds[1]:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(kind).name
        return Suspect(name, node.name, dtype, holds, name not in self._outer)

    @property
    def needs_float64(self) -> bool:
        """Whether some node computes in float64, on other values than small whole numbers."""
        for node in self._in_float64():
            bounds = [self._bounds.get(name) for name in node.output]
            exact = all(b and b.whole and max(-b.low, b.high) <= FP32_INTEGERS for b in bounds)
            from_integers = self._working.element_type(node.input[0]) in (_T.INT32, _T.INT64)
            if not exact and (from_integers or self._working.flow.nodes[node.name].moved is None):
                return True
        return False

    def last_float64(self, outputs: Sequence[str]) -> str | None:
        """Returns the tag of the last node before these outputs that gives float64."""
        before = self._working.flow.upstream(outputs)
        tags = [node.name for node in self._in_float64() if before.intersection(node.output)]
        return tags[-1] if tags else None

    def _in_float64(self) -> Iterator[NodeProto]:
        working = self._working
        for node in working.nodes.values():
            if node.input and _T.DOUBLE in map(working.element_type, node.output):
                yield node

    def in_fp32(self) -> OnnxNetwork:
        """Returns the model as TensorRT parses it: float64 in FP32, with constants clamped."""
        bound = dict.fromkeys(self._working.constants, float(np.finfo(np.float32).max)).get
        retyping = Retyping(_T.DOUBLE, _T.FLOAT, lambda _: True, bound)
        return OnnxNetwork.of(self._working).retyped(retyping)

    def exact(self) -> OnnxNetwork:
        """Returns the model with the suspects, and the arithmetic after them, in wide types."""
        working, network = self._working, OnnxNetwork.of(self._working)
        after = working.flow.carrying(each.tensor for each in self.suspects) & self._bounds.keys()
        tags = {
            tag
            for tag, node in working.nodes.items()
            if after.intersection(node.output)
            or (node.op_type in _ARITHMETIC and after.intersection(node.input))
        }
        kinds = {each.tensor: working.element_type(each.tensor) for each in self.suspects}
        for kind in sorted(_WIDER.keys() & kinds.values()):
            network = network.retyped(Retyping(kind, _WIDER[kind], lambda node: node.name in tags))
        # A suspect is to be shown with its exact values.
        wide = {name: _WIDER[kind] for name, kind in kinds.items() if name in network.unrounded}
        return replace(network, types=network.types | wide)

    def in_int32(self) -> OnnxNetwork:
        """Returns the model with its INT64 suspects wrapped, or clamped if they are constants."""
        names = {each.tensor for each in self.suspects if each.dtype == "int64"}

        def narrowed(name: str, emit: Emitter) -> str:
            if (values := self._working.value(name)) is not None:
                return emit.integers(values.clip(*self._holds[_T.INT32]))
            return emit("Cast", emit("Cast", name, to=_T.INT32), to=_T.INT64)

        def narrow(node: NodeProto, emit: Emitter) -> None:
            node.input[:] = [narrowed(n, emit) if n in names else n for n in node.input]
            emit.nodes.append(node)

        return OnnxNetwork.of(self._working).rewritten("int32", narrow)


def _integers_of(kind: int) -> tuple[int, int]:
    if kind == _T.FLOAT:
        return -FP32_INTEGERS, FP32_INTEGERS
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(kind).name)
    return limits.min, limits.max
