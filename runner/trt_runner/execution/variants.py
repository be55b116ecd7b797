"""A model at each precision: as a network, as the CPU's estimate, and as an engine."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from trt_ci.rules import glob_matches
from trt_ci.vocabulary import Precision
from trt_runner.backends.worker.backend import Build, Engine
from trt_runner.execution.reference import OnCpu, unrounded
from trt_runner.execution.runnable import OnEngines
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.graph import Network

if TYPE_CHECKING:
    from trt_runner.execution.session import ModelSession


class OnBackend(OnEngines):
    def __init__(
        self, session: ModelSession, precision: Precision, network: Network | None = None
    ) -> None:
        """``network`` takes the place of the precision's usual one."""
        super().__init__()
        self._session, self._network = session, network
        self.precision, self.title = precision, f"the {precision} engine"

    @cached_property
    def build(self) -> Build:
        as_exported = not self._network and self._session.task.builds_as_exported(self.precision)
        return self._session.builder.original if as_exported else self._build(())

    def _build(self, shown: Sequence[str]) -> Build:
        task, builder = self._session.task, self._session.builder
        if builder.shared.build.rejections:
            raise NotRunError("the model does not build")
        if self.precision == "bf16" and not task.kind.on_gpu:
            raise NotRunError("ONNX Runtime has no BF16 kernels on the CPU")
        network = self._network or self._session.variants.for_builder(self.precision)
        flags = task.precision_flags(self.precision)
        return builder.build(network.save(shown), f"building {self.title}", flags)

    def _open(self, shown: Sequence[str]) -> Engine:
        build = self._build(shown) if shown else self.build
        if build.load is None:
            raise NotRunError(f"{self.title} does not build")
        with activity(f"loading {self.title}"):
            return build.load()


class PrecisionVariants:
    def __init__(self, session: ModelSession) -> None:
        self._session, self._task, self._graph = session, session.task, session.graph
        self._networks: dict[Precision, Network] = {
            self._task.facts.precision: self._graph.original
        }
        self._on_backend: OnBackend | None = None
        self._on_cpu: dict[Precision, OnCpu] = {}

    @cached_property
    def kept(self) -> set[str]:
        """The tags of the nodes that stay in FP32, and of all nodes inside those."""
        return self.matching(self._task.model.keep_fp32)

    def matching(self, patterns: Sequence[str]) -> set[str]:
        """Returns the tags of the nodes that these entries of ``keep_fp32`` would keep."""
        named = [
            tag
            for tag, origin in self._graph.origins.items()
            if any(glob_matches(pattern, origin.node.name) for pattern in patterns)
        ]
        return self._graph.flow.with_inner(named)

    @cached_property
    def _calibration(self) -> dict[str, float]:
        batches = self._session.inputs.for_calibration()
        return self._session.reference.peaks(batches, self._session.onnx.to_calibrate(self.kept))

    def network(self, precision: Precision) -> Network:
        if precision not in self._networks:
            self._networks[precision] = self._converted(precision, self.kept)
        return self._networks[precision]

    def for_builder(self, precision: Precision, keeping: Collection[str] = ()) -> Network:
        """Returns what an engine is built from. In a weakly typed build, TensorRT converts it."""
        if self._task.precision_flags(precision):
            return self._session.onnx.marked(self.kept | set(keeping))
        return self.keeping(precision, keeping) if keeping else self.network(precision)

    def keeping(self, precision: Precision, tags: Collection[str]) -> Network:
        """Returns the variant with these nodes in FP32 too, even if the file has them in FP16."""
        facts, kept = self._task.facts, self.kept | set(tags)
        nothing_left = precision == "int8" and not self._session.onnx.to_calibrate(kept)
        as_exported = precision == facts.precision or nothing_left
        network = self._graph.original if as_exported else self._converted(precision, kept)
        for half in facts.halves(facts.precision):
            network = network.in_fp32(half, rounding=False, only=tags)
        return network

    def _converted(self, precision: Precision, kept: set[str]) -> Network:
        if precision == "int8":
            return self._session.onnx.quantized(kept, self._calibration)
        return self._graph.at_precision(precision, kept)

    def estimate(self, precision: Precision, network: Network | None = None) -> OnCpu:
        """Returns the variant on the CPU, which rounds its tensors to that precision."""
        network = network or self.network(precision)
        for half in self._task.facts.halves(precision):
            network = network.in_fp32(half, rounding=True)
        return OnCpu(
            f"the {precision} estimate", network, self._graph, self._session.reference.splitter
        )

    def on_cpu(self, precision: Precision) -> OnCpu:
        """Returns the precision's estimate. The latest is kept, for the step that follows."""
        if precision not in self._on_cpu:
            self._on_cpu = {precision: self.estimate(precision)}
        return self._on_cpu[precision]

    def like_reference(self, title: str, form: Network, *, split: bool = True) -> OnCpu:
        """Returns another form of the file, run as the reference is."""
        network = unrounded(form, self._task.facts)
        return OnCpu(
            title, network, self._graph, self._session.reference.splitter if split else None
        )

    def on_backend(self, precision: Precision) -> OnBackend:
        """Returns the precision's engine. Engines are large, so only the latest is kept."""
        if not self._on_backend or self._on_backend.precision != precision:
            self._on_backend = OnBackend(self._session, precision)
        return self._on_backend
