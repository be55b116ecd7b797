"""Runs the reference, an estimate or an engine on the hard inputs."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Result
from trt_ci.wording import listing
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import Comparison
from trt_runner.execution.comparison.error_size import relative_error
from trt_runner.execution.comparison.search import first_divergence, non_finite
from trt_runner.execution.inputs.hard import HardInput, hard_inputs
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.accuracy.hard_inputs import HardResults
from trt_runner.suites.guarantees import CLEAR
from trt_runner.suites.step import Step

_MASKED = -6e4
"""A score this low is as good at minus infinity."""
_TOLERATED = 0.05
"""The relative error that counts as one tolerance. An overflow that stays finite is far beyond."""


def reference(session: ModelSession, step: Step) -> Iterator[Result]:
    # Other checks report a model that does not run.
    with suppress(NotRunError):
        for hard in _of(session):
            case = _Case(step, hard, "cpu", session, session.reference)
            yield case.cannot_fail() if _cannot_fail(session, hard) else case.alone()


def estimate(session: ModelSession, step: Step) -> Iterator[Result]:
    with suppress(NotRunError):
        if cases := _of(session):
            candidate = session.variants.on_cpu(step.precision or "fp32")
            for hard in cases:
                case = _Case(step, hard, "cpu", session, candidate)
                yield from [case.cannot_fail()] if _cannot_fail(session, hard) else case.compared()
            candidate.release()


def engine(session: ModelSession, step: Step) -> Iterator[Result]:
    """Runs each input, since a fused kernel may lose an epsilon that the graph has."""
    with suppress(NotRunError):
        for hard in _of(session):
            candidate = session.variants.on_backend(step.precision or "fp32")
            yield from _Case(step, hard, session.task.kind.ran, session, candidate).compared()


def _of(session: ModelSession) -> list[HardInput]:
    return [] if session.parts else list(hard_inputs(session.inputs, session.task.facts.inputs))


def _cannot_fail(session: ModelSession, hard: HardInput) -> bool:
    domains = session.inputs.generator.domains
    return hard.kind == "zeros" and all(domains[name].usage.stays_finite() for name in hard.names)


@dataclass(frozen=True)
class _Case(HardResults):
    session: ModelSession
    model: Runnable

    @property
    def _explains(self) -> bool:
        """Whether anybody will read the result, so that its node is worth finding."""
        return self.step.explains(*self.hard.detail) or self.hard.is_required()

    @property
    def _comparison(self) -> Comparison:
        return self.session.comparison(self.model, self.step.precision or "fp32")

    def _answers(self, model: Runnable, hard: HardInput) -> Tensors:
        return hard.answers(model.run(hard.batch), self.session.task.facts.outputs)

    def alone(self) -> Result:
        """Returns the reference's own result."""
        graph, title = self.session.graph, self.model.title
        try:
            answers = self._answers(self.model, self.hard)
        except RunError as error:
            return self._fails_to_run(error)
        bad = [name for name, values in answers.items() if _non_finite(values)]
        if bad and not self._explains:
            kind, origin = "NaN or infinity", None
        elif found := non_finite(self.session.reference, graph, self.hard.batch, answers):
            bad, kind, origin = bad or found.outputs, found.kind, graph.origins.get(found.tag or "")
        else:
            return self.takes(title)
        finding = f"{title} gives {kind} in {listing(bad, 3)}"
        return self.breaks(finding, dict.fromkeys(bad, CLEAR), origin)

    def compared(self) -> Iterator[Result]:
        """Yields nothing for a fault that the reference has too."""
        graph, origin = self.session.graph, None
        try:
            expected = self._answers(self.session.reference, self.hard)
        except RunError:
            return
        try:
            misses, problem = self._misses(self.hard)
        except RunError as error:
            with suppress(RunError):
                self.model.run(self.session.inputs.small)
                yield self._fails_to_run(error)
            return
        if not misses:
            if not any(map(_non_finite, expected.values())):
                yield self.takes(self.model.title)
            return
        if self._explains and self._is_to_blame(misses.keys()):
            first = partial(first_divergence, self._comparison, self.hard.batch, list(misses))
            tensor = first(is_bad=lambda values: _is_lost(*values)) or first()
            origin = graph.origins.get(graph.flow.producer(tensor or "") or "")
        elif self._explains:
            misses = dict.fromkeys(misses, 1.0)
        yield self.breaks(f"{self.model.title} {problem}", misses, origin)

    def _fails_to_run(self, error: RunError) -> Result:
        session = self.session
        origin = session.graph.origins.get(session.graph.blamed(str(error)) or "")
        misses = {spec.name: CLEAR for spec in session.task.facts.outputs}
        return self.breaks(f"{self.model.title} fails ({session.cause(error)})", misses, origin)

    def _is_to_blame(self, outputs: Set[str]) -> bool:
        """Whether it is the hard input's fault: ordinary inputs are another result's matter."""
        hard = self.hard

        def wrong_on(batch: Batch) -> Set[str]:
            return self._misses(HardInput(hard.kind, hard.names, batch))[0].keys()

        with suppress(RunError):
            if hard.kind == "pixels" and not hard.known:
                # A model for normalized images may sit near FP16's limit, and cross it by chance.
                dimmer = {name: hard.batch.feed[name] / 2 for name in hard.names}
                if not wrong_on(replace(hard.batch, feed=hard.batch.feed | dimmer)):
                    return False
            return not wrong_on(self.session.inputs.small) >= outputs
        return False

    def _misses(self, hard: HardInput) -> tuple[dict[str, float], str]:
        """Returns how far off each wrong output is, and that in words. Raises ``RunError``."""
        reference = self.session.reference
        theirs, ours = (self._answers(model, hard) for model in (reference, self.model))
        if lost := [name for name in ours if _is_lost(ours[name], theirs[name])]:
            return dict.fromkeys(lost, CLEAR), f"gives NaN or infinity in {listing(lost, 3)}"
        # The answer to nothing is rounding noise, and INT8 is calibrated on other values.
        if hard.kind != "pixels" or self.step.precision == "int8":
            return {}, ""
        found = self._comparison.differences(hard.batch, reference.run(hard.batch))
        errors = {d.name: relative_error([d]) for d in found if d.problem and not d.is_integer}
        misses = {name: error / _TOLERATED for name, error in errors.items() if error > _TOLERATED}
        worst = max(errors.values(), default=0)
        return misses, f"is off by {worst:.0%} in {listing(list(misses), 3)}"


def _non_finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool((np.isnan(values) | np.isposinf(values)).any())


def _is_lost(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Returns whether a value is NaN or infinite where the reference has an ordinary number."""
    if actual.dtype.kind != "f" or actual.shape != expected.shape:
        return False
    masked = np.isneginf(actual) & (expected <= _MASKED)
    return bool((~np.isfinite(actual) & np.isfinite(expected) & ~masked).any())
