"""Measures what a type silently loses: float64 that runs as FP32, and integers that do not fit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from trt_ci.config.schema import ToleranceConfig
from trt_ci.results import Result
from trt_ci.vocabulary import PRECISIONS
from trt_runner.backends.releases import deployed_release
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.comparison.agreement import Difference, measure
from trt_runner.execution.comparison.error_size import error_sizes
from trt_runner.execution.comparison.search import first_divergence
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import shown_as
from trt_runner.suites.accuracy import messages
from trt_runner.suites.accuracy.worker.evidence import gather
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.models.onnx.narrowing import Narrowing, Suspect


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    """Runs nothing, and yields nothing, unless the bounds on some tensor exceed its type."""
    task, release = session.task, deployed_release(session.task.target)
    on_tensorrt = "tensorrt" in task.environment.backend
    has_int64 = not (release and on_tensorrt) or release.has_int64
    doubles = any(spec.dtype == "float64" for spec in (*task.facts.inputs, *task.facts.outputs))
    casts = task.facts.operators.keys() & {"Cast", "CastLike"}
    if task.is_program or not (casts or doubles or not has_int64):
        return
    narrowing = session.onnx.narrowing(_input_ranges(session), _longest(session), has_int64)
    for name, measured, needed in (
        ("float64", _float64, on_tensorrt and narrowing.needs_float64),
        ("integers", _integers, narrowing.suspects),
    ):
        try:
            yield from [measured(session, step, narrowing)] if needed else []
        except NotRunError as reason:
            yield step.not_run(str(reason), name)


def _input_ranges(session: ModelSession) -> dict[str, tuple[float, float]]:
    """Returns the ranges of the integer inputs, and those that the config states for floats."""
    task, inputs, ends = session.task, session.inputs, dict[str, list[float]]()
    integers = {spec.name for spec in task.facts.inputs if "int" in spec.dtype}
    for profile in session.profiles:
        for guess in inputs.plain_generator.guesses(profile, profile.corner("max")):
            if guess.name in integers or "mask" in guess.kind:
                ends.setdefault(guess.name, []).extend((guess.low, guess.high))
    ends |= {name: list(given.range) for name, given in task.model.inputs.items() if given.range}
    for batch in session.inputs.real_batches() if integers else ():
        for name in integers:
            if (values := batch.feed[name]).size:
                ends.setdefault(name, []).extend((float(values.min()), float(values.max())))
    return {name: (min(seen), max(seen)) for name, seen in ends.items()}


def _longest(session: ModelSession) -> int:
    shapes = (p.shape_of(spec, p.corner("max")) for p in session.profiles for spec in p.inputs)
    return max(chain.from_iterable(shapes), default=1)


def _float64(session: ModelSession, step: Step, narrowing: Narrowing) -> Result:
    candidate = session.variants.like_reference("float64 in FP32", narrowing.in_fp32())
    finest = min(session.task.precisions, key=PRECISIONS.index)
    evidence = gather(session, session.comparison(candidate, finest))
    if evidence.crashes:
        batch, error = evidence.crashes[0]
        return messages.float64_fails_to_run(step, batch.sizes, session.cause(error))
    if evidence.verdict == "matches":
        return messages.float64_is_harmless(step, evidence.metrics)
    smallest, graph = evidence.misses[0], session.graph
    tensor = first_divergence(evidence.comparison, smallest.batch, evidence.wrong_outputs)
    # An integer may be wrong although every float before it is close.
    tag = graph.flow.producer(tensor or "") or narrowing.last_float64(evidence.wrong_outputs)
    return messages.needs_float64(step, evidence, graph.origin(tag))


def _integers(session: ModelSession, step: Step, narrowing: Narrowing) -> Result:
    exact = session.variants.like_reference("the form with wide integers", narrowing.exact())
    deployed = session.variants.like_reference("the deployed form", narrowing.in_int32())
    suspects, outputs = narrowing.suspects, {spec.name for spec in session.task.facts.outputs}
    shown = [each.tensor for each in suspects if not each.in_subgraph]
    found: list[Difference] = []
    first, ran = None, False
    # Samples need not reach the ends of a stated range, or of the profile.
    for batch in chain(session.inputs.real_batches(), session.inputs.corners()):
        try:
            expected = exact.run(batch, shown, again=True)
        except RunError:
            continue
        ran = True
        values = {each: _beyond(each, expected) for each in suspects}
        if not (culprits := [s for s in suspects if values[s] is not None or s.in_subgraph]):
            continue
        try:
            differences, cause = _differences(session, deployed.run(batch), expected), ""
        except RunError as error:
            differences, cause = [], session.cause(error)
        found += differences
        wrong = [each for each in differences if each.problem]
        lost = [s.tensor for s in culprits if s.tensor in outputs and "int" in s.dtype]
        if not first and (wrong or lost or cause):
            before = session.graph.flow.upstream([*lost, *(each.name for each in wrong)])
            culprit = next((s for s in culprits if s.tensor in before), culprits[0])
            origin = session.graph.origins[culprit.tag]
            first = messages.Loss(culprit, origin, values[culprit], batch.sizes, wrong, cause)
    if not ran:
        raise NotRunError("the model fails on the CPU at each shape that was tried")
    if first:
        return messages.integers_lost(step, session.task, first, error_sizes(found))
    return messages.integers_are_kept(step)


def _beyond(suspect: Suspect, exact: Tensors) -> float | None:
    """Returns a value of the tensor that its type does not hold."""
    if (values := exact.get(shown_as(suspect.tensor))) is None:
        return None
    low, high = values.min(initial=0).item(), values.max(initial=0).item()
    return high if high > suspect.holds[1] else low if low < suspect.holds[0] else None


def _differences(session: ModelSession, actual: Tensors, expected: Tensors) -> list[Difference]:
    # With a given tolerance, no share of the integers is forgiven.
    strict = Tolerance("fp32", session.task.model.tolerance.get("fp32") or ToleranceConfig())
    names = (n for n, v in actual.items() if isinstance(v, np.ndarray))
    return [
        measure(n, actual[n], expected[n], strict) for n in names if n not in session.random_nodes
    ]
