"""Makes a model of some of another's nodes, with placeholders for all that is left out."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from trt_runner.backends.worker.backend import RunError
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.formulas import evaluate
from trt_runner.models.onnx import flow, walk
from trt_runner.models.profiles import OptimizationProfile

_T = TensorProto
_PLAIN_TYPES = (_T.FLOAT, _T.FLOAT16, _T.INT32, _T.INT64, _T.BOOL)
_NUMPY_TYPES = (*_PLAIN_TYPES, _T.DOUBLE, _T.INT8, _T.UINT8)
BINDABLE_TYPES = (*_NUMPY_TYPES, _T.BFLOAT16, _T.FLOAT8E4M3FN, _T.INT4)
_SMALL = 64
_CUT = "trtbot_cut_"

Weights = Literal["kept", "inputs", "tiny"]
"""What becomes of large constants."""


@dataclass(frozen=True)
class Placeholder:
    element_type: int
    shape: tuple[int, ...]
    value: np.ndarray | None = None
    guessed: bool = False


@dataclass
class Fragment:
    model: ModelProto
    guessed: set[str] = field(default_factory=set)
    """The tensors that rest on a guess, so that an error about them may be ours."""


class FragmentMaker:
    def __init__(self, session: ModelSession) -> None:
        self._session, self._working = session, session.onnx.working
        self._sizes = session.profiles[0].corner("opt")
        self._inputs = {value.name: value for value in self._working.model.graph.input}
        self._deciding = flow.shape_deciding(self._working)

    @property
    def profile(self) -> OptimizationProfile:
        """Placeholders have the shapes of one run, so the real inputs are pinned to that run's."""
        _ = self._trace
        return self._session.profiles[0].for_builder(self._sizes)

    def fragment(
        self, nodes: Sequence[NodeProto], cut: Collection[str] = (), *, weights: Weights = "kept"
    ) -> Fragment:
        """Returns a model of these nodes, less the ``cut`` tags at any depth."""
        source = self._working.model
        model = ModelProto(
            ir_version=source.ir_version,
            opset_import=source.opset_import,
            functions=source.functions,
        )
        graph, made = model.graph, Fragment(model)
        graph.name = "fragment"
        defined: set[str] = set()
        for original in (node for node in nodes if node.name not in cut):
            node = NodeProto()
            node.CopyFrom(original)
            for inner in walk.subgraphs(node):
                _cut_inside(inner, cut)
            needed = walk.reads(node)
            missing = [name for name in needed if name not in defined]
            # A node that reads what no engine can bind only follows from another unsupported node.
            if all(self._supply(name, made, defined, weights) for name in missing):
                graph.node.append(node)
                defined.update(node.output)
                if made.guessed.intersection(needed):
                    made.guessed.update(node.output)
        self._add_outputs(graph)
        return made

    def _supply(self, name: str, made: Fragment, defined: set[str], weights: Weights) -> bool:
        graph, original = made.model.graph, name.removeprefix(_CUT)
        constant = self._working.constants.get(original)
        if name in self._inputs:
            if self._inputs[name].type.tensor_type.elem_type not in BINDABLE_TYPES:
                return False
            graph.input.append(self._inputs[name])
        elif constant is not None and (weights == "kept" or math.prod(constant.dims) <= _SMALL):
            graph.initializer.append(constant)
            graph.initializer[-1].name = name
        elif constant is not None and weights == "tiny":
            dtype = helper.tensor_dtype_to_np_dtype(constant.data_type)
            ones = np.ones([min(size, 2) for size in constant.dims], dtype)
            graph.initializer.append(numpy_helper.from_array(ones, name))
        else:
            placeholder = self.placeholder(original)
            if (element_type := placeholder.element_type) not in BINDABLE_TYPES:
                return False
            value, shape = placeholder.value, placeholder.shape
            deciding = original in self._deciding
            fixed = deciding or original not in self._working.flow.data
            if deciding and value is None and math.prod(shape) <= _SMALL:
                value = np.ones(shape, helper.tensor_dtype_to_np_dtype(element_type))
                made.guessed.add(name)
            if fixed and value is not None:
                graph.initializer.append(numpy_helper.from_array(value, name))
            else:
                graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
            if placeholder.guessed:
                made.guessed.add(name)
        defined.add(name)
        return True

    def placeholder(self, name: str) -> Placeholder:
        if name in self._trace:
            return self._trace[name]
        guessed, element_type = False, 0
        # With no shape inferred, the best guess is that the node keeps its first input's.
        while True:
            known = self._working.types.get(name)
            if known is not None and not known.HasField("tensor_type"):
                return Placeholder(0, ())
            element_type = element_type or self._working.element_type(name)
            if traced := self._trace.get(name):
                return Placeholder(element_type or traced.element_type, traced.shape, guessed=True)
            if (dims := self._working.dims(name)) is not None:
                break
            producer = self._working.producers.get(name)
            if not (producer and producer.input and producer.input[0]):
                return Placeholder(element_type or _T.FLOAT, (1,), guessed=True)
            name, guessed = producer.input[0], True
        sizes = [evaluate(dim, self._sizes) if isinstance(dim, str) else dim for dim in dims]
        return Placeholder(
            element_type, tuple(size or 1 for size in sizes), guessed=guessed or not all(sizes)
        )

    @cached_property
    def _trace(self) -> dict[str, Placeholder]:
        """Each tensor's type, shape and small value in one run on the CPU, if there can be one."""
        working, model = self._working, walk.copy_of(self._working.model)
        names = [name for node in model.graph.node for name in node.output if name]
        model.graph.ClearField("output")
        for name in names:
            if name not in working.constants and (
                name not in working.types or working.element_type(name) in _NUMPY_TYPES
            ):
                model.graph.output.add(name=name)
        profile = self._session.profiles[0]
        with suppress(RunError, NotRunError), activity("tracing the model on the CPU"):
            on_cpu = cpu_session(working.save(model))
            for sizes in map(profile.corner, ("min", "opt", "max")):
                with suppress(RunError):
                    outputs = on_cpu.run(self._session.inputs.generated(sizes).feed)
                    self._sizes = sizes
                    return {n: _like(v) for n, v in outputs.items() if isinstance(v, np.ndarray)}
        return {}

    def _add_outputs(self, graph: GraphProto) -> None:
        """Makes outputs of the unread tensors, or the builder would drop their nodes unchecked."""
        used = {name for node in graph.node for name in walk.reads(node)}
        for node in list(graph.node):
            for name in (name for name in node.output if name and name not in used):
                placeholder = self.placeholder(name)
                element_type, guessed = placeholder.element_type, placeholder.guessed
                left_out = node.op_type in ("QuantizeLinear", "Constant")
                if left_out or element_type not in BINDABLE_TYPES:
                    continue
                untyped = guessed and not self._working.element_type(name)
                if untyped or element_type not in _PLAIN_TYPES:
                    cast = helper.make_node("Cast", [name], [f"{name}_as_float"], to=_T.FLOAT)
                    graph.node.append(cast)
                    name, element_type = cast.output[0], _T.FLOAT
                shape = None if guessed else [None] * len(placeholder.shape)
                graph.output.append(helper.make_tensor_value_info(name, element_type, shape))
        if not graph.output:
            graph.input.append(helper.make_tensor_value_info("idle", _T.FLOAT, [1]))
            graph.node.append(helper.make_node("Relu", ["idle"], ["idle_out"]))
            graph.output.append(helper.make_tensor_value_info("idle_out", _T.FLOAT, [1]))


def _like(values: np.ndarray) -> Placeholder:
    kept = values.copy() if values.size <= _SMALL else None
    return Placeholder(helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, kept)


def _cut_inside(graph: GraphProto, cut: Collection[str]) -> None:
    """Replaces a subgraph's cut nodes with reads of placeholders in the outer graph."""
    nodes = []
    for node in graph.node:
        if node.name in cut:
            nodes += [
                helper.make_node("Identity", [_CUT + name], [name]) for name in node.output if name
            ]
        else:
            for inner in walk.subgraphs(node):
                _cut_inside(inner, cut)
            nodes.append(node)
    walk.set_nodes(graph, nodes)
