"""Runs a model at one shape, and says what is wrong there."""

from dataclasses import dataclass, field

import numpy as np

from trt_ci.results import Failure
from trt_ci.vocabulary import Evidence
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.error_size import metrics_of
from trt_runner.execution.comparison.search import non_finite
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.session import ModelSession
from trt_runner.models.graph import Shape
from trt_runner.models.profiles import Sizes


@dataclass(frozen=True)
class ProbeFailure:
    cause: Failure
    """Equal for failures that may have one cause."""
    detail: str
    evidence: Evidence
    tag: str | None = None
    certain: bool = True
    """False where it rests on a guess of what the model's author means."""

    @property
    def place(self) -> tuple[str, str, str | None]:
        """Equal for the same failure at the same node."""
        return self.cause.kind, self.cause.subject, self.tag


@dataclass
class Trials:
    session: ModelSession
    profile_index: int
    reference: Runnable | None
    engine: Runnable | None
    ignored: set[str] = field(default_factory=set)
    """Kinds of failure that the accuracy suite reports."""
    outcomes: dict[tuple[int, ...], ProbeFailure | None] = field(default_factory=dict)
    metrics: dict[tuple[int, ...], dict[str, float]] = field(default_factory=dict)
    split: set[tuple[int, ...]] = field(default_factory=set)
    """The shapes that ran only one sample at a time."""

    _shapes: dict[tuple[int, ...], dict[str, Shape]] = field(default_factory=dict)

    def batch(self, sizes: Sizes) -> Batch:
        return self.session.inputs.generated(sizes, self.profile_index)

    def at(self, sizes: Sizes, *, again: bool = False) -> ProbeFailure | None:
        key = tuple(sizes.values())
        if again or key not in self.outcomes:
            batches = self.session.inputs.both_ways(self.batch(sizes))
            self.outcomes[key] = next(filter(None, map(self.run, batches)), None)
        failure = self.outcomes[key]
        return None if failure and failure.cause.kind in self.ignored else failure

    def output_shapes(self, sizes: Sizes) -> dict[str, Shape]:
        """Returns the shapes that the reference gave, or none if it did not run."""
        self.at(sizes)
        return self._shapes.get(tuple(sizes.values()), {})

    def run(self, batch: Batch) -> ProbeFailure | None:
        session, expected = self.session, None
        evidence: Evidence = "cpu"
        try:
            if self.reference:
                expected = self.reference.run(batch)
                self._shapes[tuple(batch.sizes.values())] = {
                    name: value.shape
                    for name, value in expected.items()
                    if isinstance(value, np.ndarray)
                }
                if failure := self._declaration(expected, evidence):
                    return failure
                wanted = "nan" not in self.ignored or self.engine
                if bad := wanted and non_finite(session.reference, session.graph, batch, expected):
                    return self._at_node("nan", f"it gives {bad.kind}", evidence, bad.tag)
            if not self.engine:
                if session.reference.split_of(batch):
                    self.split.add(tuple(batch.sizes.values()))
                return None
            evidence = session.task.kind.ran
            if expected is None:
                return self._declaration(self.engine.run(batch), evidence)
            comparison = session.comparison(self.engine, session.builder.shared.precision)
            found = comparison.differences(batch, expected)
        except RunError as error:
            tag = session.graph.blamed(str(error))
            return self._at_node("fails", session.cause(error), evidence, tag)
        self.metrics[tuple(batch.sizes.values())] = metrics_of(found) if found else {}
        wrong = next((difference for difference in found if difference.problem), None)
        if wrong is None:
            return None
        detail = f"the engine's {wrong.name} {wrong.problem}"
        return ProbeFailure(Failure(kind="mismatch"), detail, evidence)

    def _at_node(self, kind: str, detail: str, evidence: Evidence, tag: str | None) -> ProbeFailure:
        operator = self.session.graph.origins[tag].node.operator if tag else ""
        return ProbeFailure(Failure(kind=kind, subject=operator), detail, evidence, tag)

    def _declaration(self, outputs: Tensors, evidence: Evidence) -> ProbeFailure | None:
        """Checks the declared types and ranks. Exporters declare traced sizes and reuse names."""
        for spec in self.session.task.facts.outputs:
            value = outputs[spec.name]
            if not isinstance(value, np.ndarray):
                continue
            typed = value.dtype.kind == "O" or value.dtype.name == spec.dtype
            if not (typed and (spec.dims is None or len(spec.dims) == value.ndim)):
                detail = (
                    f"the output {spec.name} is {value.dtype}{list(value.shape)}, but the model "
                    f"declares {spec.describe()}"
                )
                cause = Failure(kind="declaration", subject=spec.name)
                return ProbeFailure(cause, detail, evidence, self.session.graph.shaper(spec.name))
        return None
