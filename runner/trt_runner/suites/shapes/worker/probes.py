"""Runs a model across its profiles."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.execution.parts import Parts
from trt_runner.execution.reference import OnCpu
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.profiles import ShapeProfile
from trt_runner.suites import unknown_nodes
from trt_runner.suites.shapes import messages
from trt_runner.suites.shapes.worker.search import between_guesses, search
from trt_runner.suites.shapes.worker.trial import Trials
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    task = session.task
    # Inputs that are too large are rejected before any work is spent.
    for profile in session.profiles:
        session.inputs.plain_generator.require_room(profile, profile.corner("max"))
    reference: OnCpu | None = session.reference
    engine = None
    if task.executes:
        engine = session.variants.on_backend(session.builder.shared.precision)
        try:
            engine.engine()
        except NotRunError as reason:
            engine = None
            yield step.not_run(str(reason), "engine")
    if not engine and (parts := session.parts):
        yield from _around(parts, step)
        return
    try:
        session.reference.engine()
    except NotRunError:
        if not engine:
            raise
        reference = None
    for index, profile in enumerate(session.profiles):
        yield from _probe(profile, Trials(session, index, reference, engine), step)


def _around(parts: Parts, step: Step) -> Iterator[Result]:
    if before := parts.before:
        for index, profile in enumerate(before.profiles):
            results = _probe(profile, Trials(before, index, before.reference, None), step)
            yield from (unknown_nodes.before(result, parts) for result in results)
    try:
        parts.after.reference.engine()
        for index, profile in enumerate(parts.after.profiles):
            yield from _probe_after(parts, profile, index, step)
    except NotRunError as reason:
        yield unknown_nodes.rest_not_run(step, parts, str(reason))
    yield unknown_nodes.left_out(step, parts)


def _probe_after(parts: Parts, profile: ShapeProfile, index: int, step: Step) -> Iterator[Result]:
    """Probes the nodes after placeholders. If no shape works, a placeholder may be wrong."""
    session = parts.after
    trials = Trials(session, index, session.reference, None, ignored={"nan"})
    done = search(profile, trials)
    probes, found = done.probes, done.findings
    if not found:
        runs = messages.runs_throughout(step, None, profile, done, session.graph, len(trials.split))
        yield unknown_nodes.after(step, runs, parts, certain=True)
    for one in found:
        failure = one.failure
        if failure.cause.kind == "declaration":
            certain = parts.is_certain_output(failure.cause.subject)
            reported = failure.cause.subject not in parts.lost_outputs
        else:
            certain, reported = parts.is_certain(failure.tag), parts.is_before(failure.tag)
        if reported:
            continue
        works = not all(trials.at(sizes) for sizes in probes)
        if not (works or certain):
            raise NotRunError(f"no shape works with placeholder tensors ({failure.detail})")
        fails = messages.fails(step, profile, one, session.graph, len(probes))
        yield unknown_nodes.after(step, fails, parts, certain=certain and works)


def _probe(profile: ShapeProfile, trials: Trials, step: Step) -> Iterator[Result]:
    session, task = trials.session, trials.session.task
    done = search(profile, trials)
    probes, found = done.probes, done.findings
    yield from (messages.fails(step, profile, one, session.graph, len(probes)) for one in found)
    on = task.kind if trials.engine else None
    if not found:
        runs = messages.runs_throughout(step, on, profile, done, session.graph, len(trials.split))
        between = between_guesses(profile, trials) if done.swept and not done.undecided else None
        swept = {} if between is None else {messages.BETWEEN: len(between)}
        yield runs.but(metrics=runs.metrics | swept)
        for one in between or ():
            fails = messages.fails(step, profile.with_every_size(), one, session.graph, 0)
            yield messages.between_guesses(fails, certain=one.failure.certain)
    for sizes in probes if profile.dims else []:
        if not trials.at(sizes):
            key = tuple(sizes.values())
            runs = messages.runs_at(step, on, profile, sizes, split=key in trials.split)
            yield runs.but(metrics=trials.metrics.get(key, {}))
