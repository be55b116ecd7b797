"""Runs the reference, an estimate or an engine on the hard inputs."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Result
from trt_ci.vocabulary import Evidence
from trt_ci.wording import listing
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.error_size import relative_error
from trt_runner.execution.comparison.search import first_bad_tensor, first_divergence, non_finite
from trt_runner.execution.inputs.hard import HardInput, hard_inputs
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.accuracy import hard_inputs as messages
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
            yield _on_reference(session, step, hard)


def estimate(session: ModelSession, step: Step) -> Iterator[Result]:
    with suppress(NotRunError):
        if cases := _of(session):
            candidate = session.variants.on_cpu(step.precision or "fp32")
            for hard in cases:
                if _cannot_fail(session, hard):
                    yield messages.cannot_fail(step, hard).but(estimate=True)
                else:
                    yield from _on_candidate(session, step, hard, candidate, "cpu")
            candidate.release()


def engine(session: ModelSession, step: Step) -> Iterator[Result]:
    """Runs each input, since a fused kernel may lose an epsilon that the graph has."""
    with suppress(NotRunError):
        for hard in _of(session):
            candidate = session.variants.on_backend(step.precision or "fp32")
            yield from _on_candidate(session, step, hard, candidate, session.task.kind.ran)


def _of(session: ModelSession) -> list[HardInput]:
    return [] if session.parts else list(hard_inputs(session.inputs, session.task.facts.inputs))


def _cannot_fail(session: ModelSession, hard: HardInput) -> bool:
    domains = session.inputs.generator.domains
    return hard.kind == "zeros" and all(domains[name].usage.stays_finite() for name in hard.names)


def _on_reference(session: ModelSession, step: Step, hard: HardInput) -> Result:
    graph, specs, title = session.graph, session.task.facts.outputs, session.reference.title
    if _cannot_fail(session, hard):
        return messages.cannot_fail(step, hard)
    try:
        answers = hard.answers(session.reference.run(hard.batch), specs)
    except RunError as error:
        return _fails_to_run(session, step, hard, "cpu", title, error)
    bad = [name for name, values in answers.items() if _non_finite(values)]
    if bad and not _explains(step, hard):
        finding, origin = f"{title} gives NaN or infinity in {listing(bad, 3)}", None
    elif found := non_finite(session.reference, graph, hard.batch, answers):
        bad, origin = bad or found.outputs, graph.origins.get(found.tag or "")
        finding = f"{title} gives {found.kind} in {listing(bad, 3)}"
    else:
        return messages.takes(step, hard, "cpu", title)
    return messages.breaks(step, hard, "cpu", finding, dict.fromkeys(bad, CLEAR), origin)


def _explains(step: Step, hard: HardInput) -> bool:
    """Returns whether anybody will read the result, so that its node is worth finding."""
    return step.explains(*hard.detail) or hard.is_required()


def _fails_to_run(
    session: ModelSession,
    step: Step,
    hard: HardInput,
    evidence: Evidence,
    title: str,
    error: RunError,
) -> Result:
    origin = session.graph.origins.get(session.graph.blamed(str(error)) or "")
    misses = {spec.name: CLEAR for spec in session.task.facts.outputs}
    finding = f"{title} fails ({session.cause(error)})"
    return messages.breaks(step, hard, evidence, finding, misses, origin)


def _on_candidate(
    session: ModelSession, step: Step, hard: HardInput, candidate: Runnable, evidence: Evidence
) -> Iterator[Result]:
    """Yields nothing for a fault that the reference has too."""
    try:
        expected = session.reference.run(hard.batch)
    except RunError:
        return
    try:
        misses, problem = _misses(session, step, hard, candidate, expected)
    except RunError as error:
        with suppress(RunError):
            candidate.run(session.inputs.small)
            yield _fails_to_run(session, step, hard, evidence, candidate.title, error)
        return
    if not misses:
        if not any(map(_non_finite, hard.answers(expected, session.task.facts.outputs).values())):
            yield messages.takes(step, hard, evidence, candidate.title)
        return
    origin = None
    if _explains(step, hard):
        if _is_clear(session, step, hard, candidate, misses.keys()):
            tensor = _first_lost(session, step, hard, candidate, list(misses))
            origin = session.graph.origins.get(session.graph.flow.producer(tensor or "") or "")
        else:
            misses = dict.fromkeys(misses, 1.0)
    yield messages.breaks(step, hard, evidence, f"{candidate.title} {problem}", misses, origin)


def _is_clear(
    session: ModelSession, step: Step, hard: HardInput, candidate: Runnable, outputs: Set[str]
) -> bool:
    """Returns whether the hard input is to blame: ordinary inputs are another result's matter."""

    def wrong_on(batch: Batch) -> Set[str]:
        other = HardInput(hard.kind, hard.names, batch)
        return _misses(session, step, other, candidate, session.reference.run(batch))[0].keys()

    with suppress(RunError):
        if hard.kind == "pixels" and not hard.known:
            # A model for normalized images may sit near FP16's limit here, and cross it by chance.
            dimmer = {name: hard.batch.feed[name] / 2 for name in hard.names}
            if not wrong_on(replace(hard.batch, feed=hard.batch.feed | dimmer)):
                return False
        return not wrong_on(session.inputs.small) >= outputs
    return False


def _misses(
    session: ModelSession, step: Step, hard: HardInput, candidate: Runnable, expected: Tensors
) -> tuple[dict[str, float], str]:
    """Returns how far off each wrong output is, and what is wrong in words. Raises ``RunError``."""
    specs = session.task.facts.outputs
    ours, theirs = (hard.answers(run, specs) for run in (candidate.run(hard.batch), expected))
    if lost := [name for name in ours if _is_lost(ours[name], theirs[name])]:
        return dict.fromkeys(lost, CLEAR), f"gives NaN or infinity in {listing(lost, 3)}"
    # The answer to nothing is rounding noise, and INT8 is calibrated on other values.
    if hard.kind != "pixels" or step.precision == "int8":
        return {}, ""
    comparison = session.comparison(candidate, step.precision or "fp32")
    found = [each for each in comparison.differences(hard.batch, expected) if not each.is_integer]
    errors = {each.name: relative_error([each]) for each in found if each.problem}
    misses = {name: error / _TOLERATED for name, error in errors.items() if error > _TOLERATED}
    return misses, f"is off by {max(errors.values(), default=0):.0%} in {listing(list(misses), 3)}"


def _non_finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool((np.isnan(values) | np.isposinf(values)).any())


def _is_lost(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Returns whether a value is NaN or infinite where the reference has an ordinary number."""
    if actual.dtype.kind != "f" or actual.shape != expected.shape:
        return False
    masked = np.isneginf(actual) & (expected <= _MASKED)
    return bool((~np.isfinite(actual) & np.isfinite(expected) & ~masked).any())


def _first_lost(
    session: ModelSession, step: Step, hard: HardInput, candidate: Runnable, outputs: list[str]
) -> str | None:
    """Returns the first tensor that is no longer finite, or else the first that diverges."""
    names, reference = session.graph.flow.floats_before(outputs), session.reference
    with suppress(RunError, NotRunError):
        runs = [(candidate, hard.batch), (reference, hard.batch)]
        sizes = reference.tensor_sizes(hard.batch, names)
        if tensor := first_bad_tensor(runs, names, lambda _, values: _is_lost(*values), sizes):
            return tensor
    comparison = session.comparison(candidate, step.precision or "fp32")
    return first_divergence(comparison, hard.batch, outputs)
