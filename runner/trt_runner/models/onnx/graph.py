"""An ONNX model, as the code that compares and explains outputs sees it."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto

from trt_ci.vocabulary import Precision
from trt_runner.models.dataflow import Dataflow
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec
from trt_runner.models.flops import Flops
from trt_runner.models.graph import KEPT_PREFIX, Choice, Graph, Network, Shape, Structure
from trt_runner.models.onnx import conversion, flops, large_constants, noise, walk, writing
from trt_runner.models.onnx.domains import domain_of
from trt_runner.models.onnx.emitter import Emitter
from trt_runner.models.onnx.flow import choice_of
from trt_runner.models.onnx.narrowing import Narrowing
from trt_runner.models.onnx.network import OnnxNetwork
from trt_runner.models.onnx.outline import outline_of
from trt_runner.models.onnx.quantizers import Quantizers
from trt_runner.models.onnx.sample_axes import sample_axes
from trt_runner.models.onnx.structure import structure_of
from trt_runner.models.onnx.sweep.propagation import Propagation
from trt_runner.models.onnx.unknown_nodes import UnknownNodes, without_kernel
from trt_runner.models.onnx.value_ranges import value_ranges
from trt_runner.models.onnx.weights import read_model
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.models.outline import Outline
from trt_runner.models.sweep import Dims
from trt_runner.models.vectors import Size

# The likelier suspects come first.
_SHAPERS = (
    "Reshape|Flatten|Squeeze|Slice|Resize|Expand|Tile|Concat",
    "Conv|.*Pool|Reduce|Gather|Transpose|Unsqueeze|Pad|Split|TopK",
)


class OnnxGraph(Graph):
    def __init__(self, working: WorkingGraph, file: Path | None = None) -> None:
        """``file`` is where it was read from, unless it is a part of a model."""
        self.working, self.origins, self._file = working, working.origins, file

    @classmethod
    def read(cls, file: Path, folder: Path) -> "OnnxGraph":
        """Reads a file. Derived models and one copy of the weights go into ``folder``."""
        return cls(WorkingGraph(read_model(file), file.parent, folder), file)

    @cached_property
    def original(self) -> OnnxNetwork:
        return OnnxNetwork.of(self.working)

    def at_precision(self, precision: Precision, keep_fp32: set[str]) -> Network:
        return conversion.at_precision(self.working, precision, keep_fp32)

    @property
    def flow(self) -> Dataflow:
        return self.working.flow

    def constants_beyond_fp16(self) -> list[str]:
        working = self.working
        read = (name for name in working.constants if name in working.consumers)
        beyond = (name for name in read if large_constants.exceeds(working, name, "fp16"))
        return [name for name in beyond if not large_constants.is_harmless(working, name)]

    def domain(self, spec: TensorSpec) -> Domain:
        return domain_of(spec, self.working)

    def choices_before(self, outputs: Sequence[str]) -> list[Choice]:
        before, nodes = self.flow.upstream(outputs) & self.flow.data, self.working.model.graph.node
        found = (choice_of(node, self.working) for node in nodes if node.output[-1] in before)
        return [choice for choice in found if choice]

    def value(self, tensor: str, most: float = math.inf) -> NDArray[Any] | None:
        return self.working.value(tensor, most)

    def structure(self) -> Structure:
        return structure_of(self.working)

    def outline(self) -> Outline:
        return outline_of(self.working)

    def count_parameters(self) -> int:
        return flops.count_parameters(self.working)

    def flops(self, shapes: Mapping[str, Shape]) -> Flops:
        return flops.inferred(self.working, shapes)

    def seed(self, tags: Sequence[str]) -> None:
        noise.seed_nodes(self.working, tags)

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

        def mark(node: NodeProto, _: Emitter) -> None:
            if node.name in keep_fp32:
                node.name = KEPT_PREFIX + node.name

        return self.original.rewritten("", mark)

    def to_calibrate(self, keep_fp32: set[str]) -> list[str]:
        """Returns the tensors whose peaks ``quantized`` needs."""
        layers = conversion.layers(self.working, keep_fp32)
        return list(dict.fromkeys(node.input[0] for node in layers))

    def quantized(self, keep_fp32: set[str], peaks: Mapping[str, float]) -> Network:
        return conversion.quantized(self.working, keep_fp32, peaks)

    def with_fixed_noise(self) -> WorkingGraph | None:
        return noise.with_fixed_noise(self.working)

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
        return sample_axes(self.working, one, batch, samples)

    def sweep(
        self,
        shapes: Mapping[str, Dims],
        values: Mapping[str, Dims],
        bounds: Mapping[str, tuple[Size, Size]],
    ) -> Propagation:
        return Propagation(self.working, shapes, values, bounds)

    def extended_axes(self) -> list[tuple[str, int]]:
        """Returns each input to which a Concat appends, with that axis.

        Unlike a KV cache, it need not be returned: positions count on from any such prefix.
        """
        joins = (node for node in self.working.nodes.values() if node.op_type == "Concat")
        inputs = self.working.inputs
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
