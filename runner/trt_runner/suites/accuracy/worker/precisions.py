"""Builds a model at a precision, and compares the engine or its estimate with the reference."""

from collections.abc import Iterator
from dataclasses import replace

from trt_ci.results import Result
from trt_runner.execution.comparison.agreement import Comparison, Difference
from trt_runner.execution.comparison.error_size import lowest_cosine, metrics_of
from trt_runner.execution.parts import Parts
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.profiles import label
from trt_runner.suites import unknown_nodes
from trt_runner.suites.accuracy import messages
from trt_runner.suites.accuracy.worker.causes import explained
from trt_runner.suites.accuracy.worker.evidence import gather
from trt_runner.suites.step import Step


def build(session: ModelSession, step: Step) -> Iterator[Result]:
    task, graph, variants = session.task, session.graph, session.variants
    build = variants.on_backend(step.precision or "fp32").build
    if build.rejections:
        rejection = build.rejections[0]
        origin = graph.origin(graph.blamed(f"{rejection.node} {rejection.text}"))
        yield messages.does_not_build(step, task, origin, session.cause(rejection.text))
    else:
        yield messages.builds(step, task.kind, build.metrics).but(layers=build.layers)
    large = {
        graph.untagged(name): graph.origins[readers[0]]
        for name in (graph.constants_beyond_fp16() if step.precision == "fp16" else ())
        if (readers := [tag for tag in graph.flow.consumers(name) if tag not in variants.kept])
    }
    if large:
        yield messages.constants_beyond_fp16(step, large)


def estimate(session: ModelSession, step: Step) -> Iterator[Result]:
    if parts := session.parts:
        yield from _estimate_around(parts, step)
        return
    session, precision = session.repeatable, step.precision or "fp32"
    comparison = session.comparison(session.variants.on_cpu(precision), precision)
    yield from _compare(session, comparison, messages.Candidate(step, session.task, estimate=True))


def _estimate_around(parts: Parts, step: Step) -> Iterator[Result]:
    try:
        results = [unknown_nodes.before(r, parts) for r in estimate(parts.require_before(), step)]
    except NotRunError as reason:
        results = [step.not_run(str(reason))]
    yield from results
    # A loss before the unknown nodes would show again.
    if parts.has_nodes_after and not any(result.failure for result in results):
        try:
            whole = next(estimate(parts.after, step))
            yield unknown_nodes.after(step, whole, parts, certain=False)
        except NotRunError as reason:
            yield unknown_nodes.rest_not_run(step, parts, str(reason))


def execute(session: ModelSession, step: Step) -> Iterator[Result]:
    precision = step.precision or "fp32"
    engine = session.variants.on_backend(precision)
    engine.engine()
    comparison = session.comparison(engine, precision)
    yield from _compare(session, comparison, messages.Candidate(step, session.task, estimate=False))


def _compare(
    session: ModelSession, comparison: Comparison, says: messages.Candidate
) -> Iterator[Result]:
    evidence = gather(session, comparison)
    if evidence.crashes:
        batch, error = evidence.crashes[0]
        yield says.fails_to_run(batch.sizes, session.cause(error), len(evidence.crashes))
        return
    if evidence.verdict != "matches":
        mismatch, precision = says.mismatch(evidence), says.step.precision or "fp32"
        is_chance = evidence.verdict == "unrepeated"
        yield mismatch if is_chance else explained(session, evidence, precision, mismatch)
        return
    runs = evidence.runs
    worst = [_worst(same) for same in zip(*(run.found for run in runs), strict=True)]
    yield says.matches(worst, metrics_of(worst), session.inputs.real or "generated inputs")
    if not session.inputs.real and len(runs) > 1:
        for run in runs:
            profile, shape = session.profiles[run.batch.profile_index].name, label(run.batch.sizes)
            yield says.matches(run.found, metrics_of(run.found), shape, profile, shape).but(
                shape=run.batch.sizes
            )


def _worst(same: tuple[Difference, ...]) -> Difference:
    totals = {"size": sum(each.size for each in same), "beyond": sum(each.beyond for each in same)}
    figures = metrics_of(same) | {"cosine": lowest_cosine(same)}
    return replace(same[0], **figures, **totals)  # type: ignore[arg-type]
