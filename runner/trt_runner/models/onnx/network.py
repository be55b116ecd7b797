"""One form of an ONNX model, and the forms that follow from it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, helper

from trt_ci.vocabulary import Precision
from trt_runner.models.graph import Choice, Network, peak_of, shown_as, size_of
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter, rewritten
from trt_runner.models.onnx.emulated_quantization import emulated
from trt_runner.models.onnx.retype import ELEMENT_TYPES, Retyping
from trt_runner.models.onnx.working_graph import WorkingGraph

_T = TensorProto


@dataclass(frozen=True)
class OnnxNetwork(Network):
    working: WorkingGraph
    model: ModelProto
    types: dict[str, int]
    """The element type of each tensor that has a known one."""
    unrounded: dict[str, str] = field(default_factory=dict)
    """For a tensor that is computed in a wider type, the tensor that holds that result."""

    @classmethod
    def of(cls, working: WorkingGraph) -> "OnnxNetwork":
        """Returns the model as exported."""
        return cls(working, working.model, {n: working.element_type(n) for n in working.types})

    def save(
        self, shown: Sequence[str] = (), peaks: Sequence[str] = (), *, for_cpu: bool = False
    ) -> Path:
        model = walk.copy_of(emulated(self.model, self.working) if for_cpu else self.model)
        self._show(model, dict.fromkeys(shown))
        self._measure(model, dict.fromkeys(peaks))
        walk.prune(model.graph)
        for output in model.graph.output if for_cpu else ():
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        return self.working.save(model)

    def in_fp32(
        self, precision: Precision, *, rounding: bool, only: Collection[str] | None = None
    ) -> Network:
        """ONNX Runtime on a CPU computes in FP32 anyway, and hides an overflow unless it rounds."""

        def chosen(node: NodeProto) -> bool:
            return only is None or node.name in only

        return self.retyped(
            Retyping(ELEMENT_TYPES[precision], _T.FLOAT, chosen, chained=not rounding)
        )

    def following(self, choices: Sequence[Choice]) -> Network:
        by_tag, kinds = {choice.tag: choice for choice in choices}, dict[str, int]()

        def follow(node: NodeProto, emit: Emitter) -> None:
            if choice := by_tag.get(node.name):
                made, node.output[-1] = node.output[-1], choice.own
                kinds[choice.tag] = self.types.get(made) or _T.INT64
                emit.nodes.append(node)
                emit("Cast", choice.given, output=made, to=kinds[choice.tag])

        model = rewritten(self.model, "follows", follow)
        for tag, kind in kinds.items():
            given = helper.make_tensor_value_info(by_tag[tag].given, _shown_type(kind), None)
            model.graph.input.append(given)
        own = {by_tag[tag].own: kind for tag, kind in kinds.items()}
        return OnnxNetwork(self.working, model, self.types | own)

    def as_floats(self, names: Collection[str]) -> Network:
        model = walk.copy_of(self.model)
        model.graph.ClearField("output")
        return OnnxNetwork(self.working, model, self.types | dict.fromkeys(names, _T.FLOAT))

    def rewritten(
        self, purpose: str, change: Callable[[NodeProto, Emitter], object]
    ) -> "OnnxNetwork":
        """Returns it with the nodes that ``change`` emits in place of its own."""
        return replace(self, model=rewritten(self.model, purpose, change))

    def retyped(self, retyping: Retyping) -> "OnnxNetwork":
        model, types = walk.copy_of(self.model), dict(self.types)
        twins = retyping.apply(model.graph, types)
        unrounded = self.unrounded | twins if retyping.widens else {}
        return OnnxNetwork(self.working, model, types, unrounded)

    def _show(self, model: ModelProto, names: Iterable[str]) -> None:
        for name in names:
            source, output = self.unrounded.get(name, name), shown_as(name)
            kind = _shown_type(self.types.get(name) or _T.INT64)
            model.graph.node.append(helper.make_node("Cast", [source], [output], output, to=kind))
            model.graph.output.append(helper.make_tensor_value_info(output, kind, None))

    def _measure(self, model: ModelProto, names: Collection[str]) -> None:
        """Puts each peak's nodes right after their tensor's, which can then be freed as usual."""
        if not names:
            return
        graph, nodes = model.graph, list(enumerate(model.graph.node))
        places = {name: place for place, node in nodes for name in node.output}
        for number, name in enumerate(names):
            emit = Emitter(f"trtbot_measure_{number}_", walk.opset(model))
            size = emit("Abs", emit.as_float(source := self.unrounded.get(name, name)))
            # ReduceMax may pass over a NaN, and ReduceSum never does. Min keeps it, not the sum.
            ends = (emit(kind, size, keepdims=0) for kind in ("ReduceSum", "ReduceMax"))
            for output, kind in (
                (emit("Min", *ends, output=peak_of(name)), _T.FLOAT),
                (emit("Size", size, output=size_of(name)), _T.INT64),
            ):
                graph.output.append(helper.make_tensor_value_info(output, kind, None))
            nodes += [(places.get(source, -1), node) for node in emit.nodes]
        walk.set_nodes(graph, [node for _, node in sorted(nodes, key=lambda pair: pair[0])])


def _shown_type(element_type: int) -> int:
    return _T.FLOAT if element_type in walk.FLOAT_TYPES else element_type
