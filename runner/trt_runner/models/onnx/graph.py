"""An ONNX model, as the code that compares and explains outputs sees it."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import TensorProto

from trt_ci.vocabulary import Precision
from trt_runner.models.dataflow import Dataflow
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec
from trt_runner.models.flops import Flops
from trt_runner.models.graph import KEPT_PREFIX, Choice, Graph, Network, Shape, Structure
from trt_runner.models.onnx import flops, large_constants, quantize, retype, walk, writing
from trt_runner.models.onnx.discontinuities import choice_of, following
from trt_runner.models.onnx.domains import domain_of
from trt_runner.models.onnx.emulated_quantization import emulated
from trt_runner.models.onnx.expose import exposing
from trt_runner.models.onnx.narrowing import Narrowing
from trt_runner.models.onnx.noise import with_fixed_noise
from trt_runner.models.onnx.outline import outline_of
from trt_runner.models.onnx.quantizers import Quantizers
from trt_runner.models.onnx.retype import Typed
from trt_runner.models.onnx.sample_axes import sample_axes
from trt_runner.models.onnx.structure import seed_nodes, structure_of
from trt_runner.models.onnx.sweep.propagation import sweep
from trt_runner.models.onnx.unknown_nodes import UnknownNodes, without_kernel
from trt_runner.models.onnx.value_ranges import value_ranges
from trt_runner.models.onnx.weights import read_model
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.models.outline import Outline
from trt_runner.models.sweep import Dims, Sweep
from trt_runner.models.vectors import Size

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

    def following(self, choices: Sequence[Choice]) -> Network:
        return OnnxNetwork(following(self.typed, choices), self.working)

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
        return cls(WorkingGraph(read_model(file), file.parent, folder), file)

    @cached_property
    def original(self) -> Network:
        return OnnxNetwork(retype.original(self.working), self.working)

    def at_precision(self, precision: Precision, keep_fp32: set[str]) -> Network:
        return OnnxNetwork(retype.at_precision(self.working, precision, keep_fp32), self.working)

    @property
    def flow(self) -> Dataflow:
        return self.working.flow

    def constants_beyond_fp16(self) -> list[str]:
        working = self.working
        read = (name for name in working.constants if name in working.consumers)
        beyond = (name for name in read if retype.exceeds(working, name, "fp16"))
        return [name for name in beyond if not large_constants.is_harmless(working, name)]

    def domain(self, spec: TensorSpec) -> Domain:
        return domain_of(spec, self.working)

    def choices_before(self, outputs: Sequence[str]) -> list[Choice]:
        before, nodes = self.flow.upstream(outputs) & self.flow.data, self.working.model.graph.node
        found = (choice_of(node, self.working) for node in nodes if node.output[-1] in before)
        return [choice for choice in found if choice]

    def value(self, tensor: str, most: float = math.inf) -> NDArray[Any] | None:
        constant = self.working.constants.get(tensor)
        fits = constant is not None and math.prod(constant.dims) <= most
        return self.working.value(tensor) if fits else None

    def structure(self) -> Structure:
        return structure_of(self.working)

    def outline(self) -> Outline:
        return outline_of(self.working)

    def count_parameters(self) -> int:
        return flops.count_parameters(self.working)

    def flops(self, shapes: Mapping[str, Shape]) -> Flops:
        nodes = flops.counted_nodes(self.working)
        executions = flops.inferred_executions(self.working, shapes) if nodes else []
        inferred = {execution.node.name for execution in executions}
        missed = {node.op_type for node in nodes if node.name not in inferred}
        counted = flops.total_of(executions, self.working)
        return Flops(counted.total, counted.uncounted | missed, needs_run=bool(missed))

    def seed(self, tags: Sequence[str]) -> None:
        seed_nodes(self.working, list(tags))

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

    # What only an ONNX model can do.

    def marked(self, keep_fp32: set[str]) -> Network:
        """Returns it as exported, with ``KEPT_PREFIX`` before the names of these nodes."""
        source = retype.original(self.working)
        model = walk.copy_of(source.model)
        for node in walk.all_nodes(model.graph.node):
            if node.name in keep_fp32:
                node.name = KEPT_PREFIX + node.name
        return OnnxNetwork(Typed(model, source.types), self.working)

    def to_calibrate(self, keep_fp32: set[str]) -> list[str]:
        """Returns the tensors whose peaks ``quantized`` needs."""
        layers = quantize.layers(self.working, keep_fp32)
        return list(dict.fromkeys(node.input[0] for node in layers))

    def quantized(self, keep_fp32: set[str], peaks: Mapping[str, float]) -> Network:
        return OnnxNetwork(quantize.quantized(self.working, keep_fp32, peaks), self.working)

    def network(self, typed: Typed) -> Network:
        """Returns a form of this model that ``quantizers`` or ``narrowing`` made, ready to run."""
        return OnnxNetwork(typed, self.working)

    def with_fixed_noise(self) -> WorkingGraph | None:
        return with_fixed_noise(self.working)

    def quantizers(self) -> Quantizers:
        return Quantizers(self.working, {})

    def narrowing(
        self, inputs: Mapping[str, tuple[float, float]], longest: int, has_int64: bool
    ) -> Narrowing:
        """Takes the inputs' ranges, and the length of their longest axis."""
        return Narrowing(self.working, value_ranges(self.working, inputs, longest), has_int64)

    def write(self, network: Network, file: Path) -> None:
        """Writes a network for use without trtbot, with its large tensors in ``FILE.data``."""
        if network is self.original and self._file:
            writing.write_exported(self._file, file)
        else:
            writing.write_derived(network.save(), self.working, file)

    def without_kernel(self, error: str) -> set[str]:
        return without_kernel(self.working, error)

    def cut(self, tags: Collection[str]) -> UnknownNodes:
        return UnknownNodes(self.working, tags)

    def sample_axes(
        self, one: Mapping[str, Shape], batch: Mapping[str, Shape], samples: int
    ) -> dict[str, int] | None:
        """Returns the batch axis of each input and output that is not the same for all samples.

        It takes the inputs' shapes for one sample and for a batch of so many. It gives None
        without a proof that the batch runs exactly if each sample does, and joins their outputs.
        """
        if any(node.random for node in self.flow.nodes.values()):
            return None
        return sample_axes(self.working, one, batch, samples)

    def sweep(
        self,
        shapes: Mapping[str, Dims],
        values: Mapping[str, Dims],
        bounds: Mapping[str, tuple[Size, Size]],
    ) -> Sweep:
        """Takes the inputs' shapes, the shape inputs' values, and the bounds of any indices."""
        return sweep(self.working, shapes, values, bounds)

    def extended_axes(self) -> list[tuple[str, int]]:
        """Returns each input to which a Concat appends, as to a cache, with that axis."""
        joins = (node for node in self.working.nodes.values() if node.op_type == "Concat")
        inputs = {value.name for value in self.working.model.graph.input}
        return [(n.input[0], walk.attribute(n, "axis")) for n in joins if n.input[0] in inputs]

    def stacking_loop(self, output: str) -> str | None:
        """Returns the last Loop that stacks its iterations into a tensor before this output."""
        before = self.flow.upstream([output])
        loops = [
            tag
            for tag, node in self.working.nodes.items()
            # A Loop's outputs are its states, which follow two other inputs, and then the stacks.
            if node.op_type == "Loop" and before.intersection(node.output[len(node.input[2:]) :])
        ]
        return loops[-1] if loops else None
