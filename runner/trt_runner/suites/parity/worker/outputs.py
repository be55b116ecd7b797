"""Compares the file's outputs with those of the user's model, across its profiles."""

from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice

from trt_ci.results import Result
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.error_size import error_sizes, metrics_of
from trt_runner.execution.inputs.source import MAX_SAMPLE_BATCHES
from trt_runner.execution.later_calls import later_calls, smallest_filled
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.model import UserModel
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.profiles import Sizes
from trt_runner.models.tracer_warnings import TracerWarning
from trt_runner.suites.parity import messages
from trt_runner.suites.parity.worker.divergence import OTHER_SEEDS, Divergence, find_divergence
from trt_runner.suites.parity.worker.trial import Gap, Trial, Trials
from trt_runner.suites.shapes.worker import plan
from trt_runner.suites.step import Step

_MOST_TRACER_WARNINGS = 10


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    try:
        with closing(UserModel(session.task)) as model:
            results = list(_compare(Trials(session, model), step))
    except NotRunError as reason:
        yield messages.cannot_compare(step, str(reason))
        return
    yield from results
    if warnings := session.task.tracer_warnings:
        yield from _traced(step, warnings, results)


def _compare(trials: Trials, step: Step) -> Iterator[Result]:
    session, inputs = trials.session, trials.session.inputs
    real = list(inputs.from_archive(inputs.real, MAX_SAMPLE_BATCHES)) if inputs.real else []
    for index, profile in enumerate(session.profiles):
        own = [batch for batch in real if batch.profile_index == index]
        # Outputs are told apart by their shapes, which at the smallest size are most alike.
        probes = [profile.corner("opt"), *(batch.sizes for batch in own[:1])]
        probes += plan.corners(profile)
        agreeing = [sizes for sizes in probes if trials.at(sizes, index).gap is Gap.NONE]
        anchor = min(agreeing, key=lambda sizes: sum(sizes.values()), default=probes[0])
        probes += plan.beyond_corners(profile, anchor, session.task.model.probes)
        distinct = list({tuple(sizes.values()): sizes for sizes in probes}.values())
        checked = messages.ProfileCheck(step, session.task, profile)
        results = list(_in_profile(trials, checked, index, distinct, own))
        if session.task.facts.written and not any(
            result.status in ("failed", "error") for result in results
        ):
            results = _over_later_calls(trials, checked, index, own) or results
        yield from results
    outputs = [spec.name for spec in session.task.facts.outputs]
    if trials.model.pairs and (lacking := [n for n in outputs if n not in trials.model.pairs]):
        yield messages.outputs_not_compared(step, session.task, lacking)


def _in_profile(
    trials: Trials,
    checked: messages.ProfileCheck,
    index: int,
    probes: list[Sizes],
    real: list[Batch],
) -> Iterator[Result]:
    generated, own = [trials.at(sizes, index) for sizes in probes], list(map(trials.on, real))
    compared = [trial for trial in generated + own if trial.gap is not None]
    # A guessed shape, or noise where real inputs work, may be what the model was never meant for.
    excused = compared and checked.profile.guessed
    only_real_run = compared and all(trial.gap is None for trial in generated)
    raised = [t for t in own + ([] if excused or only_real_run else generated) if t.raised]
    if raised:
        yield messages.reference_raises(checked, raised[0])
    elif not compared:
        yield messages.cannot_compare(
            checked.step, f"it fails at each shape ({generated[0].fails})"
        )
    divergence = find_divergence(trials, index, probes)
    wide = [(b, trial) for b, trial in zip(real, own, strict=True) if trial.gap is Gap.WIDE]
    if wide and not (divergence and divergence.kind in ("shapes", "everywhere")):
        yield _explained(trials, checked, Divergence("samples", wide[0][1]), wide[0][0], compared)
    elif divergence:
        batch = _batch_of(trials, index, divergence.trial)
        result = _explained(trials, checked, divergence, batch, compared)
        if divergence.kind == "everywhere" and not wide and any(t.gap is not None for t in own):
            result = messages.only_on_generated_inputs(result, checked)
        elif divergence.cause.keys() & checked.profile.guessed and not wide:
            result = messages.only_at_guessed_shapes(result, checked)
        yield result
    elif slight := [trial for trial in compared if trial.gap is Gap.SLIGHT]:
        worst = max(slight, key=lambda trial: max(d.tolerance_ratio for d in trial.wrong))
        if worst.tie:
            yield messages.differs_by_a_tie(checked, worst, trials.session.graph.origins[worst.tie])
        else:
            yield messages.differs_slightly(checked, worst)
    elif compared and not raised:
        yield messages.agrees(
            checked, generated, own, metrics_of([d for t in compared for d in t.differences])
        )


def _over_later_calls(
    trials: Trials, checked: messages.ProfileCheck, index: int, real: list[Batch]
) -> list[Result]:
    """Returns the failure of a program that leaves another state than the user's model does."""
    sizes = smallest_filled(checked.profile)
    draws = real or (trials.session.inputs.generated(sizes, index, seed) for seed in count())
    wide = (trial for trial in map(trials.on, later_calls(draws)) if trial.gap is Gap.WIDE)
    return [
        messages.disagrees_later(checked, trial, error_sizes(trial.differences))
        for trial in islice(wide, 1)
    ]


def _batch_of(trials: Trials, index: int, trial: Trial) -> Batch:
    seed = next(s for s in (0, *OTHER_SEEDS) if trials.at(trial.sizes, index, s) is trial)
    return trials.session.inputs.generated(trial.sizes, index, seed)


def _explained(
    trials: Trials,
    checked: messages.ProfileCheck,
    divergence: Divergence,
    batch: Batch,
    compared: list[Trial],
) -> Result:
    if not trials.is_repeatable(batch):
        return messages.reference_is_random(checked)
    errors = error_sizes(each for t in (divergence.trial, *compared) for each in t.differences)
    result = messages.disagrees(checked, divergence, errors)
    if divergence.kind != "everywhere":
        return result
    if better := trials.better_pairs(batch, [each.name for each in divergence.trial.wrong]):
        return messages.with_other_pairs(result, better, trials.model.pairs)
    return messages.with_usual_causes(result, was_training=trials.model.was_training)


def _traced(step: Step, warnings: list[TracerWarning], results: list[Result]) -> Iterator[Result]:
    """Most exports give some, so they are a warning only beside a mismatch."""
    if any(result.failure and result.failure.kind == messages.MISMATCH for result in results):
        own = [warning for warning in warnings if warning.is_own]
        yield from (messages.traced(step, warning) for warning in own[:_MOST_TRACER_WARNINGS])
        if others := [warning for warning in warnings if not warning.is_own]:
            yield messages.traced_in_libraries(step, others)
    elif all(result.status != "error" for result in results):
        yield messages.tracing_did_no_harm(step, warnings)
