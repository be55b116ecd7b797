"""An ONNX model, as the code that compares and explains outputs sees it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, TypeProto

from trt_ci.vocabulary import Precision
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import (
    KEPT_PREFIX,
    Choice,
    Cut,
    Flops,
    Graph,
    Network,
    Shape,
    Structure,
)
from trt_runner.models.onnx import (
    choices,
    flops,
    flow,
    large_constants,
    quantize,
    retype,
    standalone,
    walk,
)
from trt_runner.models.onnx.domains import domain_of
from trt_runner.models.onnx.emulated_quantization import emulated
from trt_runner.models.onnx.expose import FLOAT_TYPES, exposing
from trt_runner.models.onnx.reading import read_graph
from trt_runner.models.onnx.retype import Typed
from trt_runner.models.onnx.sample_axes import sample_axes
from trt_runner.models.onnx.structure import seed_nodes, structure_of
from trt_runner.models.onnx.unknown_nodes import UnknownNodes, without_kernel
from trt_runner.models.onnx.working_graph import WorkingGraph

_RANDOM = re.compile("Bernoulli|Multinomial|Random(Normal|Uniform)(Like)?")
_HALVES: dict[int, Precision] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}
# The likelier suspects come first.
_SHAPERS = (
    "Reshape|Flatten|Squeeze|Slice|Resize|Expand|Tile|Concat",
    "Conv|.*Pool|Reduce|Gather|Transpose|Unsqueeze|Pad|Split|TopK",
)


@dataclass(frozen=True)
class OnnxNetwork(Network):
    typed: Typed
    working: WorkingGraph

    def save(
        self, shown: Sequence[str] = (), peaks: Sequence[str] = (), *, output_shapes: bool = True
    ) -> Path:
        model = exposing(self.typed, shown, peaks)
        for output in () if output_shapes else model.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        return self.working.save(model)

    def for_cpu(self) -> Network:
        model = emulated(self.typed.model, self.working)
        return OnnxNetwork(replace(self.typed, model=model), self.working)

    def in_fp32(
        self, precision: Precision, *, rounding: bool, only: Collection[str] | None = None
    ) -> Network:
        typed = retype.in_fp32(self.typed, precision, rounding=rounding, only=only)
        return OnnxNetwork(typed, self.working)

    def following(self, made: Sequence[Choice], /) -> Network:
        return OnnxNetwork(choices.following(self.typed, made), self.working)

    def as_floats(self, names: Collection[str]) -> Network:
        types = self.typed.types | dict.fromkeys(names, TensorProto.FLOAT)
        model = walk.copy_of(self.typed.model)
        model.graph.ClearField("output")
        return OnnxNetwork(Typed(model, types), self.working)


class OnnxGraph(Graph):
    def __init__(self, working: WorkingGraph, file: Path | None = None) -> None:
        """``file`` is where it was read from, unless it is a part of a model."""
        self.working, self.origins, self._file = working, working.origins, file

    @classmethod
    def read(cls, file: Path, folder: Path) -> "OnnxGraph":
        """Derived models and one copy of the weights go into ``folder``."""
        return cls(WorkingGraph(read_graph(file), file.parent, folder), file)

    @cached_property
    def original(self) -> Network:
        return OnnxNetwork(retype.original(self.working), self.working)

    def at_precision(self, precision: Precision, keep_fp32: set[str]) -> Network:
        return OnnxNetwork(retype.at_precision(self.working, precision, keep_fp32), self.working)

    def stacking_loop(self, output: str) -> str | None:
        before = flow.upstream(self.working, [output])
        loops = [
            tag
            for tag, node in self.working.nodes.items()
            # A Loop's outputs are its states, which follow two other inputs, and then the stacks.
            if node.op_type == "Loop" and before.intersection(node.output[len(node.input[2:]) :])
        ]
        return loops[-1] if loops else None

    def without_kernel(self, error: str) -> set[str]:
        return without_kernel(self.working, error)

    def cut(self, tags: Collection[str]) -> Cut:
        nodes = UnknownNodes(self.working, tags)
        return Cut(
            nodes.tags,
            OnnxGraph(nodes.before()),
            nodes.boundary,
            nodes.lost_outputs,
            OnnxGraph(nodes.with_placeholders),
            nodes.has_nodes_after,
            nodes.certain,
        )

    def marked(self, keep_fp32: set[str]) -> Network:
        source = retype.original(self.working)
        model = walk.copy_of(source.model)
        for node in walk.all_nodes(model.graph.node):
            if node.name in keep_fp32:
                node.name = KEPT_PREFIX + node.name
        return OnnxNetwork(Typed(model, source.types), self.working)

    def write(self, network: Network, file: Path) -> None:
        if network is self.original and self._file:
            standalone.write_exported(self._file, file)
        else:
            standalone.write_derived(network.save(), self.working, file)

    def to_calibrate(self, keep_fp32: set[str]) -> list[str]:
        layers = quantize.layers(self.working, keep_fp32)
        return list(dict.fromkeys(node.input[0] for node in layers))

    def quantized(self, keep_fp32: set[str], peaks: Mapping[str, float]) -> Network:
        return OnnxNetwork(quantize.quantized(self.working, keep_fp32, peaks), self.working)

    def constants_beyond(self, precision: Precision) -> list[str]:
        read = (name for name in self.working.constants if name in self.working.consumers)
        return [name for name in read if retype.exceeds(self.working, name, precision)]

    def is_harmless_beyond_fp16(self, constant: str) -> bool:
        return large_constants.is_harmless(self.working, constant)

    def domain(self, spec: TensorSpec) -> Domain:
        return domain_of(spec, self.working)

    def random_nodes(self) -> dict[str, list[str]]:
        graph = self.working.model.graph
        sources = {
            node.name: set(top.output)
            for top in graph.node
            for node in walk.all_nodes([top])
            if self._is_random(node)
        }
        found = {}
        for output in graph.output if sources else ():
            before = flow.upstream(self.working, [output.name], by_value=True)
            if tags := [tag for tag, made in sources.items() if made & before]:
                found[output.name] = tags
        return found

    def choices_before(self, outputs: Sequence[str]) -> list[Choice]:
        working, graph = self.working, self.working.model.graph
        carrying = flow.data_carrying(working, (value.name for value in graph.input))
        before = flow.upstream(working, outputs) & carrying
        found = (choices.choice_of(n, working) for n in graph.node if n.output[-1] in before)
        return [choice for choice in found if choice]

    def floats_before(self, tensors: Sequence[str]) -> list[str]:
        nodes = (node for node in self.working.model.graph.node if node.op_type != "Constant")
        return self._floats([name for node in nodes for name in node.output], tensors)

    def float_sources(self, tensors: Sequence[str]) -> list[str]:
        inputs = [value.name for value in self.working.model.graph.input]
        return self._floats([*inputs, *self.working.constants], tensors)

    def is_constant(self, tensor: str) -> bool:
        return tensor in self.working.constants

    def value(self, tensor: str, most: float = math.inf) -> NDArray[Any] | None:
        constant = self.working.constants.get(tensor)
        fits = constant is not None and math.prod(constant.dims) <= most
        return self.working.value(tensor) if fits else None

    def structure(self) -> Structure:
        return structure_of(self.working)

    def count_parameters(self) -> int:
        return flops.count_parameters(self.working)

    def flops(self, shapes: Mapping[str, Shape]) -> Flops:
        nodes = flops.counted_nodes(self.working)
        executions = flops.inferred_executions(self.working, shapes) if nodes else []
        inferred = {execution.node.name for execution in executions}
        missed = {node.op_type for node in nodes if node.name not in inferred}
        counted = flops.total_of(executions, self.working)
        return Flops(counted.total, counted.uncounted | missed, needs_run=bool(missed))

    def sample_axes(
        self, one: Mapping[str, Shape], batch: Mapping[str, Shape], samples: int
    ) -> dict[str, int] | None:
        if any(map(self._is_random, self.working.nodes.values())):
            return None
        return sample_axes(self.working, one, batch, samples)

    def seed(self, tags: Sequence[str]) -> None:
        seed_nodes(self.working, list(tags))

    def carrying(self, inputs: Iterable[str]) -> set[str]:
        return flow.data_carrying(self.working, inputs)

    def numbers_before(self, tensors: Collection[str]) -> list[str]:
        before, types = flow.upstream(self.working, tensors), self.working.types
        made = (name for node in self.working.model.graph.node for name in node.output)
        return [name for name in made if name in before and _holds_numbers(types.get(name))]

    def operands(self, tensor: str) -> list[str]:
        node = self.working.producers.get(tensor)
        return list(walk.reads(node)) if node else []

    def producer(self, tensor: str) -> str | None:
        node = self.working.producers.get(tensor)
        return node.name if node else None

    def makers(self, tensor: str) -> frozenset[str]:
        return flow.makers(self.working, tensor)

    def halves_before(self, tensor: str) -> set[Precision]:
        types = set(map(self.working.element_type, flow.upstream(self.working, [tensor])))
        return {precision for kind, precision in _HALVES.items() if kind in types}

    def readers(self, tensor: str) -> list[str]:
        return [node.name for node in self.working.consumers.get(tensor, [])]

    def with_inner(self, tags: Collection[str]) -> set[str]:
        nodes = self.working.nodes
        return {node.name for node in walk.all_nodes(nodes[tag] for tag in tags if tag in nodes)}

    def shaper(self, output: str) -> str | None:
        chain = []
        while (node := self.working.producers.get(output)) and node.input:
            chain.append(node)
            output = node.input[0]
        suspects = (n.name for kinds in _SHAPERS for n in chain if re.match(kinds, n.op_type))
        return next(suspects, None)

    def blamed(self, error: str) -> str | None:
        # Inside a subgraph, the innermost node is named last.
        named = " ".join(re.findall(r"Name:'(\w+)'", error)[::-1])
        tags = self.working.tags_in(f"{named} {error}")
        return tags[0] if tags else self.working.named_in(error)

    def untagged(self, text: str) -> str:
        return self.working.untagged(text)

    def _floats(self, names: list[str], tensors: Sequence[str]) -> list[str]:
        before = flow.upstream(self.working, tensors)
        return [n for n in names if n in before and self.working.element_type(n) in FLOAT_TYPES]

    def _is_random(self, node: NodeProto) -> bool:
        if node.op_type == "Dropout":
            return len(node.input) > 2 and bool(self.working.value(node.input[2]))
        return bool(_RANDOM.fullmatch(node.op_type))


def _holds_numbers(kind: TypeProto | None) -> bool:
    if kind is None:
        return True
    return kind.HasField("tensor_type") and kind.tensor_type.elem_type != TensorProto.STRING


def working_graph(graph: Graph) -> WorkingGraph:
    """For code that takes an ONNX model apart."""
    assert isinstance(graph, OnnxGraph)
    return graph.working
