"""Finds the shapes of a profile at which a model fails: by a sweep, and else by sampling."""

import math
from dataclasses import dataclass

from trt_runner.models.profiles import ShapeProfile, Sizes
from trt_runner.models.sweep import Plan, count_of, plan_of
from trt_runner.suites.shapes.worker import findings, plan
from trt_runner.suites.shapes.worker.findings import Finding
from trt_runner.suites.shapes.worker.sweeping import Sweeper
from trt_runner.suites.shapes.worker.trial import Trials

_MOST_BETWEEN = 100_000


@dataclass(frozen=True)
class Search:
    probes: list[Sizes]
    """The shapes that were run."""
    findings: list[Finding]
    swept: Plan | None
    """None for a program, which has no sweep."""
    undecided: str | None
    """The tag of the first node whose shapes were only sampled."""


def search(profile: ShapeProfile, trials: Trials) -> Search:
    task = trials.session.task
    # Wrong numbers at the usual shape have nothing to do with shapes.
    if (usual := trials.at(profile.corner("opt"))) and usual.cause.kind in ("nan", "mismatch"):
        trials.ignored.add(usual.cause.kind)
    corners = plan.corners(profile)
    anchor = next((sizes for sizes in corners if not trials.at(sizes)), profile.corner("opt"))
    likeliest = corners + plan.beyond_corners(profile, anchor, task.model.probes)
    to_run = trials.session.inputs.corner_sizes(profile, trials.profile_index)
    swept = None if task.is_program else plan_of(profile.dims)
    by_place: dict[tuple[object, ...], list[Finding]] = {}
    undecided: list[str] = []
    explained: list[Sizes] = []
    sampled = corners + plan.beyond_corners(profile, anchor, task.model.probes, fill=True)
    for grid in swept.grids if swept else ():
        sweeper = Sweeper(profile, grid, trials)
        for new in sweeper.findings(likeliest):
            by_place.setdefault(new.failure.place, []).append(new)
        inside = [sizes for sizes in sampled if grid.holds(sizes)]
        explained += [sizes for sizes in inside if grid.at(sweeper.failing, sizes)]
        undecided += sweeper.undecided
        for sizes in (s for s in to_run if grid.holds(s) and not grid.at(sweeper.failing, s)):
            producers = map(trials.session.graph.flow.producer, sweeper.mispredicted(sizes))
            undecided += filter(None, producers)
    # With every shape known to fit, runs are for the values: a NaN, or an engine's wrong answer.
    probes = likeliest if trials.engine else plan.cheapest(likeliest, len(corners))
    if not trials.engine and not any(sizes in explained for sizes in corners):
        probes = [*to_run, *(s for s in probes[len(corners) :] if s not in to_run)]
    probes = [s for s in (sampled if undecided or not swept else probes) if s not in explained]
    _up_and_down(probes, trials)
    # Between a large profile's grids, a probe can meet a failure that is already known.
    rest = [sizes for sizes in probes if not (f := trials.at(sizes)) or f.place not in by_place]
    # The grid with the most sizes of the dimensions that matter knows the rule best.
    found = [
        max(alike, key=lambda one: one.condition.total if one.condition else 0)
        for alike in by_place.values()
    ]
    found += findings.gather(profile, rest, trials)
    return Search(probes, found, swept, next(iter(undecided), None))


def between_guesses(profile: ShapeProfile, trials: Trials) -> list[Finding] | None:
    """Returns the failures at the sizes between the guessed ones, or None if no sweep can tell."""
    whole = profile.with_every_size()
    if whole.dims == profile.dims or math.prod(map(count_of, whole.dims.values())) > _MOST_BETWEEN:
        return None
    sweeper = Sweeper(whole, plan_of(whole.dims).grids[0], trials)
    found = sweeper.findings([])
    return None if sweeper.undecided and not found else found


def _up_and_down(probes: list[Sizes], trials: Trials) -> None:
    """Runs the probes, small ones first: they use one core, while the builder has the other."""
    rising = sorted(probes, key=plan.volume)
    worked = [sizes for sizes in rising if not trials.at(sizes)]
    # An engine can keep a buffer or a shape from its last run, which only a smaller one shows.
    for sizes in worked[-2::-1] if trials.engine else ():
        trials.at(sizes, again=True)
