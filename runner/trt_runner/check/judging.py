"""Turns the suites' results into a verdict: applies the rules, and compares head with base."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trt_ci.config.schema import Config, Rule
from trt_ci.demands.orders import lowered
from trt_ci.errors import ConfigError
from trt_ci.judge import judge
from trt_ci.report import CONFIG_RESULT_ID
from trt_ci.results import Location, Result
from trt_ci.rules import apply_rules, stale_rules
from trt_ci.vocabulary import SUITES
from trt_runner.check.bar import under_new_rule
from trt_runner.check.production import Production
from trt_runner.check.sides import Sides
from trt_runner.suites.registry import suite_named
from trt_runner.suites.suite import Checked


@dataclass(frozen=True)
class Assessment:
    """One tree's judged results, with what they came from as far as the check got."""

    results: list[Result]
    sides: Sides | None = None
    head: dict[str, Checked] = field(default_factory=dict)
    base: dict[str, Checked] = field(default_factory=dict)
    production: Production | None = None
    error: ConfigError | None = None
    """What is wrong with the config, if that ended the check."""


def config_error(error: ConfigError) -> Result:
    """Returns the one result of a tree whose config is invalid."""
    return Result(
        id=CONFIG_RESULT_ID,
        model="",
        suite="load",
        status="error",
        evidence="static",
        message=str(error),
        summary="invalid config",
        location=Location(path=error.path, line=error.line),
    )


def judged(
    found: Assessment, of_head: list[Result], of_repository: list[Result], *, partial_run: bool
) -> list[Result]:
    """Returns head's results judged against those of base's models and of its repository."""
    sides, production = found.sides, found.production
    assert sides and production
    environment, in_force = production.context.environment, production.context.head.config.rules

    def ruled(
        rules: Sequence[Rule], results: list[Result], models: Mapping[str, Checked]
    ) -> list[Result]:
        # A rule's `when` sees the backend that checked the result's model.
        own = {name: model.task.environment for name, model in models.items() if model.task}
        return [
            r for one in results for r in apply_rules(rules, [one], own.get(one.model, environment))
        ]

    def stale(config: Config, results: list[Result]) -> list[Result]:
        with_base = [part for name in SUITES for part in suite_named(name).needs_base]
        unasked = [] if sides.base else with_base
        # In a partial run, a rule may be meant for a check that was left out.
        return [] if partial_run else stale_rules(config, results, environment, unasked)

    before = None
    if base := sides.base:
        of_base = [r for model in found.base.values() for r in model.results] + of_repository
        before = ruled(base.config.rules, of_base, found.base) + stale(base.config, of_base)
    results = judge(
        ruled(in_force, of_head, found.head) + stale(sides.head.config, of_head), before
    )
    results += apply_rules(in_force, production.unsound_comparisons(results), environment)
    if not (new := [rule for rule in sides.head.config.rules if rule not in in_force]):
        return results
    return list(map(under_new_rule, results, ruled(new, results, found.head)))


def with_demands(found: Assessment, run: Callable[[Sides], Assessment]) -> Assessment:
    """Adds a failure for each key with which head asks less than base.

    Two settings that have no order are compared by a trial, for which ``run`` checks the sides:
    head asks less if it has a regression only with base's setting.
    """
    sides = found.sides
    if not (sides and sides.bar):
        return found
    head, by_trial = sides.head, []
    if settings := sides.bar.unordered(head):
        models = {name: head.models[name].model_copy(update=own) for name, own in settings.items()}
        trial = run(replace(sides, head=replace(head, models=head.models | models)))
        known = {result.id for result in found.results if result.status == "failed"}
        failing = {r.model for r in trial.results if r.blocks and r.id not in known}
        by_trial = [
            replace(lowered(["models", name, key], old or None, new or None), model=name)
            for name in settings
            for key, old in settings[name].items()
            if name in failing
            for new in [getattr(head.models[name], key)]
        ]
    lower = sides.bar.results(head, found.head, found.base, by_trial)
    return replace(found, results=found.results + lower)
