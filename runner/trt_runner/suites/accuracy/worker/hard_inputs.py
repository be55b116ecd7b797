"""Runs the reference, an estimate or an engine on the hard inputs."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Result
from trt_ci.vocabulary import Evidence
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
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import label
from trt_runner.suites.guarantees import CLEAR, lacking
from trt_runner.suites.step import Step

_MASKED = -6e4
"""A score this low is as good at minus infinity."""
_TOLERATED = 0.05
"""The relative error that counts as one tolerance. An overflow that stays finite is far beyond."""

_INPUTS = {
    "left-padding": "a sample that {names} pads on the left",
    "masked-row": "a sample that {names} hides entirely",
    "zeros": "{names} all zero",
    "pixels": "pixels up to 255 in {names}",
}
_FINITE_MASK = "Hide places with a finite value such as -1e4, and keep a count of them above zero."
_ADVICE = {
    "left-padding": _FINITE_MASK,
    "masked-row": _FINITE_MASK,
    "zeros": "Guard that operation with an epsilon that its precision can hold.",
    "pixels": "Scale the pixels first, or if they stay below 255, give their `range`.",
}


def reference(session: ModelSession, step: Step) -> Iterator[Result]:
    # Other checks report a model that does not run.
    with suppress(NotRunError):
        for hard in _of(session):
            case = _Case(step, hard, "cpu", session, session.reference)
            yield case.proven() or case.alone()


def estimate(session: ModelSession, step: Step) -> Iterator[Result]:
    with suppress(NotRunError):
        if cases := _of(session):
            candidate = session.variants.on_cpu(step.precision or "fp32")
            for hard in cases:
                case = _Case(step, hard, "cpu", session, candidate)
                yield from [proof] if (proof := case.proven()) else case.compared()
            candidate.release()


def engine(session: ModelSession, step: Step) -> Iterator[Result]:
    """Runs each input, since a fused kernel may lose an epsilon that the graph has."""
    with suppress(NotRunError):
        for hard in _of(session):
            candidate = session.variants.on_backend(step.precision or "fp32")
            yield from _Case(step, hard, session.task.kind.ran, session, candidate).compared()


def _of(session: ModelSession) -> list[HardInput]:
    return [] if session.parts else list(hard_inputs(session.inputs, session.task.facts.inputs))


@dataclass(frozen=True)
class _Case:
    """One hard input on one model."""

    step: Step
    hard: HardInput
    evidence: Evidence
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

    def proven(self) -> Result | None:
        """Returns a pass that takes no run, if the graph shows that nothing can fail."""
        hard, domains = self.hard, self.session.inputs.generator.domains
        if hard.kind == "zeros" and all(domains[name].usage.stays_finite() for name in hard.names):
            return self._passed("static", "no node can divide by zero or take a logarithm of it")
        return None

    def alone(self) -> Result:
        """Returns the reference's own result."""
        graph = self.session.graph
        try:
            answers = self._answers(self.model, self.hard)
        except RunError as error:
            return self._fails_to_run(error)
        bad = [name for name, values in answers.items() if _non_finite(values)]
        if bad and not self._explains:
            kind, origin = "NaN or infinity", None
        elif found := non_finite(self.session.reference, graph, self.hard.batch, answers):
            bad, kind, origin = bad or found.outputs, found.kind, graph.origin(found.tag)
        else:
            return self._passed(self.evidence, f"{self.model.title} gives numbers")
        return self._breaks(f"gives {kind} in {listing(bad, 3)}", dict.fromkeys(bad, CLEAR), origin)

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
                yield self._passed(self.evidence, f"{self.model.title} gives numbers")
            return
        if self._explains and self._is_to_blame(misses.keys()):
            first = partial(first_divergence, self._comparison, self.hard.batch, list(misses))
            tensor = first(is_bad=lambda values: _is_lost(*values)) or first()
            origin = graph.origin_of(tensor)
        elif self._explains:
            misses = dict.fromkeys(misses, 1.0)
        yield self._breaks(problem, misses, origin)

    def _fails_to_run(self, error: RunError) -> Result:
        session = self.session
        origin = session.graph.origin(session.graph.blamed(str(error)))
        misses = {spec.name: CLEAR for spec in session.task.facts.outputs}
        return self._breaks(f"fails ({session.cause(error)})", misses, origin)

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

    @property
    def _input(self) -> str:
        return _INPUTS[self.hard.kind].format(names=listing(self.hard.names, 3))

    def _passed(self, evidence: Evidence, finding: str) -> Result:
        message = f"With {self._input}, {finding}."
        result = self.step.passed(evidence, message, *self.hard.detail, summary="no NaN")
        return result.but(estimate=self.step.name.endswith("estimate"))

    def _breaks(self, finding: str, misses: Mapping[str, float], origin: Origin | None) -> Result:
        """Returns the result for what the model does, a clause such as "gives NaN in y"."""
        hard, required = self.hard, self.hard.is_required()
        at = f" at {label(hard.batch.sizes)}" if hard.batch.sizes else ""
        first = f", first in node {origin}" if origin else ""
        return lacking(
            self.step,
            self.evidence,
            f"With {self._input}{at}, {self.model.title} {finding}{first}. {_ADVICE[hard.kind]}",
            *hard.detail,
            kind=f"hard-input-{hard.kind}",
            misses=misses,
            origin=origin,
            blocks=required,
            warns=required and max(misses.values()) >= CLEAR,
            summary=f"fails with {self._input}",
            estimate=self.step.name.endswith("estimate"),
        )


def _non_finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool((np.isnan(values) | np.isposinf(values)).any())


def _is_lost(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Returns whether a value is NaN or infinite where the reference has an ordinary number."""
    if actual.dtype.kind != "f" or actual.shape != expected.shape:
        return False
    masked = np.isneginf(actual) & (expected <= _MASKED)
    return bool((~np.isfinite(actual) & np.isfinite(expected) & ~masked).any())
