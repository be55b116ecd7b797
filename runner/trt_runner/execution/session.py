"""One model inside a worker. What a step makes of it is kept for the next step of its group.

Each part loads its libraries only when a step needs it, so that a plain build stays light.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trt_ci.vocabulary import PRECISIONS, Precision, family
from trt_runner.backends.native_text import plain
from trt_runner.backends.task import KeptOutputs, Task
from trt_runner.execution.builder import Builder
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Graph
from trt_runner.models.profiles import shape_profiles

if TYPE_CHECKING:
    from trt_runner.execution.comparison.agreement import Comparison
    from trt_runner.execution.inputs.source import Inputs
    from trt_runner.execution.parts import Parts
    from trt_runner.execution.reference import OnCpu
    from trt_runner.execution.runnable import Runnable
    from trt_runner.execution.variants import PrecisionVariants
    from trt_runner.models.onnx.graph import OnnxGraph
    from trt_runner.models.onnx.working_graph import WorkingGraph


class ModelSession:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.profiles = shape_profiles(task.facts, task.model)
        self.builder = Builder(task, self.profiles, lambda at: self.variants.for_builder(at).save())
        self.kept_outputs: KeptOutputs | None = None
        """From an earlier check of this model. The reference starts with them."""
        self._folder = Path(tempfile.mkdtemp())

    def close(self) -> None:
        shutil.rmtree(self._folder)

    def serves(self, task: Task) -> bool:
        """Whether it can go on with this task, which may keep other nodes in FP32."""
        kept = task.model.model_copy(update={"keep_fp32": self.task.model.keep_fp32})
        if task.but(model=kept) != self.task:
            return False
        if task != self.task:
            self.task = task
            for converted in ("variants", "parts", "repeatable"):
                vars(self).pop(converted, None)
            vars(self.builder).pop("shared", None)
        return True

    @cached_property
    def graph(self) -> Graph:
        if self.task.is_program:
            return self._program()
        from trt_runner.models.onnx.graph import OnnxGraph

        return OnnxGraph.read(self.task.file, self._folder)

    @property
    def onnx(self) -> OnnxGraph:
        """The graph, for what only ONNX can do. Raises ``NotRunError`` for a program."""
        if self.task.is_program:
            raise NotRunError("this works only on ONNX models")
        return cast("OnnxGraph", self.graph)

    def _program(self) -> Graph:
        from trt_runner.models.pt2.graph import ProgramGraph
        from trt_runner.models.pt2.recipe import Host

        task, python = self.task, self.task.python
        reference = (task.model.reference or "").rpartition(":")[0]
        host = Host(
            executable=python.executable, env=python.env, root=task.root, reference=reference
        )
        return ProgramGraph(task.file, self._folder, host)

    @cached_property
    def reference(self) -> OnCpu:
        """The model as exported, with its FP16 and BF16 nodes computed in FP32."""
        from trt_runner.execution.reference import OnCpu, unrounded
        from trt_runner.execution.splitting import Splitter

        task, graph = self.task, self.graph
        splitter = (
            None if task.is_program else Splitter(self.onnx, self.profiles[0], task.facts.size)
        )
        reference = OnCpu("the reference", unrounded(graph.original, task.facts), graph, splitter)
        if self.kept_outputs:
            reference.recent.add(self.kept_outputs)
        return reference

    @cached_property
    def parts(self) -> Parts | None:
        """What the CPU can run of a model with unknown nodes. None if there are no such nodes."""
        from trt_runner.execution.parts import parts_of

        return parts_of(self)

    def of_part(self, working: WorkingGraph, outputs: list[TensorSpec]) -> ModelSession:
        """Returns a session of a part of the model, for the CPU alone. Its files are this one's."""
        from trt_runner.models.onnx.graph import OnnxGraph

        part = ModelSession(self.task.but(facts=self.task.facts.but(outputs=outputs)))
        part.close()
        part.graph, part.parts = OnnxGraph(working), None
        return part

    @cached_property
    def inputs(self) -> Inputs:
        from trt_runner.execution.inputs.source import Inputs

        return Inputs(self.task, self.profiles, self.graph, self.reference)

    @cached_property
    def variants(self) -> PrecisionVariants:
        from trt_runner.execution.variants import PrecisionVariants

        return PrecisionVariants(self)

    @cached_property
    def random_nodes(self) -> dict[str, list[str]]:
        """For each output that is random, the tags of the nodes that make it so."""
        return self.graph.flow.random_nodes(spec.name for spec in self.task.facts.outputs)

    @cached_property
    def repeatable(self) -> ModelSession:
        """This session or, for a random model, one for the CPU whose noise never changes."""
        is_random = self.random_nodes and not self.task.is_program
        fixed = self.onnx.with_fixed_noise() if is_random else None
        return self.of_part(fixed, self.task.facts.outputs) if fixed else self

    def seed(self, tags: Sequence[str]) -> None:
        """Seeds these random nodes, in the graph and in the reference."""
        self.graph.seed(tags)
        # That of a model with FP16 or BF16 nodes runs a copy of the graph.
        vars(self).pop("reference", None)

    @cached_property
    def producers(self) -> dict[str, frozenset[str]]:
        """For each output, the operators that computed its values."""
        names = (spec.name for spec in self.task.facts.outputs)
        return {name: self.graph.flow.producing_operators(name) for name in names}

    def comparison(self, candidate: Runnable, precision: Precision) -> Comparison:
        """Returns a comparison with the reference, within the coarsest nodes' tolerance."""
        from trt_runner.execution.comparison.agreement import Comparison
        from trt_runner.execution.comparison.tolerance import Tolerance

        facts, given = self.task.facts, self.task.model.tolerance
        # The reference has the file's Q/DQ too, so that excuses nothing in a conversion.
        held = facts.mixed if precision == facts.precision else facts.halves(precision)
        coarsest = family(max([precision, *held], key=PRECISIONS.index))
        tolerance = Tolerance(
            coarsest, given.get(family(precision)) or given.get(coarsest), producers=self.producers
        )
        return Comparison(candidate, self.reference, tolerance, self.graph, set(self.random_nodes))

    def cause(self, error: object) -> str:
        """Returns a native library's error as a message gives it."""
        return plain(self.graph.untagged(str(error)))
