"""Compares the file with the user's model across its profiles, and finds where they diverge."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Literal

from trt_ci.results import Result
from trt_runner.execution.batch import Batch, later_calls, smallest_filled
from trt_runner.execution.comparison.error_size import error_sizes, metrics_of
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.model import UserModel
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.profiles import Sizes, distinct
from trt_runner.suites.parity import messages
from trt_runner.suites.parity.worker.trial import Gap, Trial, Trials
from trt_runner.suites.shapes.worker import plan
from trt_runner.suites.shapes.worker.limits import Limit, Verdict, culprits, find_limit
from trt_runner.suites.step import Step

_OTHER_SEEDS = (1, 2, 3)


@dataclass(frozen=True)
class Divergence:
    kind: Literal["everywhere", "values", "shapes", "samples"]
    """What it depends on: nothing, the generated values, the shape, or the user's own inputs."""
    trial: Trial
    """One that shows it."""
    cause: Sizes = field(default_factory=dict)
    """The part of that trial's shape which matters."""
    limits: list[Limit] = field(default_factory=list)


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    try:
        with closing(UserModel(session.task)) as model:
            results = list(_compare(Trials(session, model), step))
    except NotRunError as reason:
        yield messages.cannot_compare(step, str(reason))
        return
    yield from results
    if warnings := session.task.tracer_warnings:
        yield from messages.traced(step, warnings, results)


def _compare(trials: Trials, step: Step) -> Iterator[Result]:
    session, real = trials.session, list(trials.session.inputs.real_batches())
    for index, profile in enumerate(session.profiles):
        own = [batch for batch in real if batch.profile_index == index]
        # Outputs are told apart by their shapes, which at the smallest size are most alike.
        probes = [profile.corner("opt"), *(batch.sizes for batch in own[:1])]
        probes += plan.corners(profile)
        agreeing = [sizes for sizes in probes if trials.at(sizes, index).gap is Gap.NONE]
        anchor = min(agreeing, key=lambda sizes: sum(sizes.values()), default=probes[0])
        probes += plan.beyond_corners(profile, anchor, session.task.model.probes)
        checked = messages.ProfileCheck(step, session.task, profile)
        results = list(_in_profile(trials, checked, index, distinct(probes), own))
        if session.task.facts.written and all(r.status not in ("failed", "error") for r in results):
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
    divergence = _find_divergence(trials, index, probes)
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
    seed = next(s for s in (0, *_OTHER_SEEDS) if trials.at(trial.sizes, index, s) is trial)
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


def _find_divergence(trials: Trials, index: int, probes: list[Sizes]) -> Divergence | None:
    """Returns what a wide gap depends on, or None if no generated inputs show one."""
    tried = [trials.at(sizes, index) for sizes in probes]
    compared = [trial for trial in tried if trial.gap is not None]
    if not (wide := [trial for trial in compared if trial.gap is Gap.WIDE]):
        again = (trials.at(t.sizes, index, seed) for t in compared[:1] for seed in _OTHER_SEEDS)
        found = next((trial for trial in again if trial.gap is Gap.WIDE), None)
        return Divergence("values", found) if found else None
    anchor = min(compared, key=lambda trial: trial.gap or 0)
    if anchor.gap is not Gap.WIDE:
        return _beside(anchor, wide, compared, trials, index)
    if any(trials.at(anchor.sizes, index, seed).gap is Gap.NONE for seed in _OTHER_SEEDS):
        return Divergence("values", anchor)
    return Divergence("everywhere", anchor)


def _beside(
    anchor: Trial, wide: list[Trial], compared: list[Trial], trials: Trials, index: int
) -> Divergence:
    first = wide[0]
    if any(trials.at(first.sizes, index, seed).gap is Gap.NONE for seed in _OTHER_SEEDS):
        return Divergence("values", first)
    # Just past the edge a gap may still be slight, so that counts too unless it is usual.
    usual = max(trial.gap or Gap.NONE for trial in compared if trial.gap is not Gap.WIDE)

    def agree(sizes: Sizes) -> Verdict:
        gap = trials.at(sizes, index).gap
        return None if gap is None else gap <= usual

    def agree_along(name: str, size: int) -> Verdict:
        return agree(anchor.sizes | {name: size})

    profile, limits = trials.session.profiles[index], dict[str, Limit]()
    for trial in wide:
        if not all(limit.allows(trial.sizes[name]) for name, limit in limits.items()):
            continue
        cause = culprits(trial.sizes, anchor.sizes, agree)
        if len(cause) > 1 or cause.keys() & limits.keys():
            return Divergence("shapes", trial, cause)
        [(name, size)] = cause.items()
        good = anchor.sizes[name]
        limits[name] = find_limit(name, profile.dims[name], good, size, partial(agree_along, name))
    cause = culprits(first.sizes, anchor.sizes, agree)
    agreeing = (trial.sizes for trial in compared if trial.gap is not Gap.WIDE)
    # A limit that an agreeing shape breaks is no limit of that dimension alone.
    hold = all(limit.allows(sizes[name]) for sizes in agreeing for name, limit in limits.items())
    shown = trials.at(anchor.sizes | cause, index)
    return Divergence("shapes", shown, cause, list(limits.values()) if hold else [])
