"""Turns loaded models into judged results: runs the suites, applies the rules, compares."""

from dataclasses import replace

from trt_ci.config.schema import Config
from trt_ci.demands.orders import Lowered, lowered
from trt_ci.judge import judge
from trt_ci.results import Environment, ModelSummary, Note, OperatorCount, Result
from trt_ci.rules import apply_rules, stale_rules
from trt_ci.vocabulary import SUITES
from trt_runner.backends.task import Task
from trt_runner.backends.trtexec import trtexec_lines
from trt_runner.check import environments
from trt_runner.check.bar import Bar, under_new_rule
from trt_runner.check.loader import Loaded, load
from trt_runner.check.planning import Planner
from trt_runner.check.provenance import Provenance
from trt_runner.check.request import CheckRequest
from trt_runner.check.scheduler import Scheduler
from trt_runner.suites.context import CheckContext
from trt_runner.suites.registry import suite_named
from trt_runner.suites.step import Work
from trt_runner.suites.suite import Checked
from trt_runner.workspace.side import Side


class Assessor:
    """Runs each scope in turn: the models of both sides, the repositories, and the pairs."""

    def __init__(
        self,
        request: CheckRequest,
        context: CheckContext,
        head: dict[str, Loaded],
        base: dict[str, Loaded],
        bar: Bar | None,
    ) -> None:
        self._request, self._context, self._bar = request, context, bar
        on_gpu = context.environment.gpu is not None
        self._scheduler = Scheduler(context.pool, context.cache, context.progress, on_gpu=on_gpu)
        self._planner = Planner(context, self._scheduler, request.selection.fresh)
        # Base comes first: what both sides share is then done in its workers, and may be cached.
        sides = [(context.base, base)] if context.base else []
        *before, self.head = self._check_models(*sides, (context.head, head))
        self.base = before[0] if before else {}
        self._provenance = Provenance(context, head, base)
        self._head_repository, base_repository = self._check_repositories()
        self._head_repository += self._provenance.of_head()
        base_repository += self._provenance.of_base()
        self._base_results = None
        if context.base:
            found = [result for checked in self.base.values() for result in checked.results]
            self._base_results = self._ruled(
                found + base_repository, context.base, context.base.config
            )
        self._compared = self._check_pairs(context.head, self.head)

    @property
    def any_changed(self) -> bool:
        """Whether head has a model that base does not have, byte for byte."""
        return bool({one.key for one in self.head.values()} - {b.key for b in self.base.values()})

    def results(self) -> list[Result]:
        head = self._context.head
        written = head.file.config if head.file else head.config
        results = self._judged(self._compared, head, written)
        if self._bar is None:
            return results
        hidden = self._lowered_on_trial(self._bar, written, results)
        return results + self._bar.results(_with(head, written), self.head, self.base, hidden)

    def results_with(self, config: Config) -> list[Result]:
        """What the models' checks would find if head had this config. Only changed ones run."""
        context = self._context
        side = _with(context.head, config)
        side = self._bar.imposed_on(side) if self._bar else side
        changed = {
            name: load(name, side, self._request, context.pool, context.cache)
            for name, model in side.models.items()
            if model != context.head.models[name]
        }
        [again] = self._check_models((side, changed))
        pairs = self._check_pairs(side, again, measure=False)
        return self._judged(self._compared | pairs, side, config)

    def lowered_by(self, config: Config) -> set[Lowered]:
        """Returns where head would ask less than base if it had this config."""
        side = _with(self._context.head, config)
        return set(self._bar.lowered(side, self.head, self.base)) if self._bar else set()

    def _lowered_on_trial(self, bar: Bar, config: Config, results: list[Result]) -> list[Lowered]:
        """Settings that have no order ask less if head has a regression only with base's."""
        head = self._context.head
        if not (settings := bar.unordered(head)):
            return []
        models = {name: head.models[name].model_copy(update=own) for name, own in settings.items()}
        trial = self.results_with(config.model_copy(update={"models": config.models | models}))
        known = {result.id for result in results if result.status == "failed"}
        failing = {result.model for result in trial if result.blocks and result.id not in known}
        return [
            replace(lowered(["models", name, key], old or None, new or None), model=name)
            for name in settings
            for key, old in settings[name].items()
            if name in failing
            for new in [getattr(head.models[name], key)]
        ]

    def notes(self) -> list[Note]:
        return self._provenance.notes() + environments.notes(self.summaries())

    def summaries(self) -> list[ModelSummary]:
        summaries = []
        for name, head in self.head.items():
            counts = head.task.facts.operators if head.task else {}
            summary = ModelSummary(
                name=name,
                path=self._context.head.models[name].path,
                changed=name not in self.base or self.base[name].key != head.key,
                content=self._provenance.change_of(name),
                operators={operator: OperatorCount(nodes=n) for operator, n in counts.items()},
                trtexec=trtexec_lines(head.task) if head.task else {},
            )
            if head.task and head.task.environment != self._context.environment:
                summary = summary.but(environment=head.task.environment)
            for suite in self._planner.suites:
                summary = suite.summarize(summary, head.results)
            summaries.append(summary)
        return summaries

    def _check_models(self, *sides: tuple[Side, dict[str, Loaded]]) -> list[dict[str, Checked]]:
        keys = [{loaded.key for loaded in models.values()} for _, models in sides]
        unchanged = keys[0] & keys[1] if len(keys) > 1 else set()
        checked = [{n: self._unchecked(n, side, m) for n, m in own.items()} for side, own in sides]
        plans = [
            self._planner.for_model(side, model, unchanged=model.key in unchanged)
            for (side, _), models in zip(sides, checked, strict=True)
            for model in models.values()
        ]
        everything = [model for models in checked for model in models.values()]
        # These need not wait for the builds. The scheduler keeps their results for the pairs.
        early = [
            work
            for name, head in checked[-1].items()
            if len(sides) > 1
            for work in self._planner.following_model(sides[-1][0], head, checked[0].get(name))
        ]
        *found, _ = self._scheduler.complete([*plans, early])
        for model, results in zip(everything, found, strict=True):
            model.results += results
            for suite in self._planner.suites:
                model.results = suite.merge(model.results)
        return checked

    def _unchecked(self, name: str, side: Side, loaded: Loaded) -> Checked:
        if not (loaded.facts and loaded.file):
            return Checked(loaded.key, results=[loaded.failure] if loaded.failure else [])
        environment = loaded.environment or self._context.environment
        task = Task(
            name=name,
            root=side.root,
            file=loaded.file,
            model=side.models[name],
            configured=name in side.config.models,
            facts=loaded.facts,
            target=side.target,
            environment=environment,
            python=side.python,
            export_output=export.output if (export := side.exports.get(name)) else "",
            hide_timings=self._request.hide_rtx_timings and environment.is_rtx,
        )
        watch = loaded.watch
        return Checked(
            loaded.key,
            task,
            intact=lambda: not (watch and watch.changed()),
            exported_key=loaded.exported_key,
        )

    def _check_repositories(self) -> tuple[list[Result], list[Result]]:
        context, head, base = self._context, list[Result](), list[Result]()
        for suite in self._planner.suites:
            sides = filter(None, [context.base, context.head])
            plans = [self._planner.for_repository(side, suite) for side in sides]
            *before, after = self._scheduler.complete(plans)
            ours, theirs = (
                suite.compare_repositories(after, before[0], context) if before else (after, [])
            )
            of_head, of_base = suite.command_results(context)
            head += ours + of_head
            base += theirs + of_base
        return head, base

    def _check_pairs(
        self, side: Side, models: dict[str, Checked], *, measure: bool = True
    ) -> dict[str, list[Result]]:
        plans = [self._planner.for_pair(side, m, self.base.get(name)) for name, m in models.items()]
        if not measure:
            plans = [[_unmeasured(item) for item in plan] for plan in plans]
        compared = {}
        for (name, head), more in zip(models.items(), self._scheduler.complete(plans), strict=True):
            head = replace(head, results=head.results + more)
            for suite in self._planner.suites if name in self.base else ():
                head = replace(head, results=suite.compare_models(head, self.base[name]))
            compared[name] = sorted(head.results, key=lambda result: SUITES.index(result.suite))
        return compared

    def _ruled(self, results: list[Result], side: Side, written: Config) -> list[Result]:
        """``side`` has the rules in force, and ``written`` those that may have gone stale."""
        context = self._context
        own = _environments(self.base if side is context.base else self.head)
        ruled = environments.ruled(side.config.rules, results, context.environment, own)
        # In a partial run, a rule may be meant for a check that was left out.
        if not (self._request.selection.suites or context.some_models):
            with_base = [part for name in SUITES for part in suite_named(name).needs_base]
            unasked = [] if context.base else with_base
            ruled += stale_rules(written, results, context.environment, unasked)
        return ruled

    def _judged(
        self, by_model: dict[str, list[Result]], side: Side, written: Config
    ) -> list[Result]:
        environment = self._context.environment
        results = [result for results in by_model.values() for result in results]
        ruled = self._ruled(results + self._head_repository, side, written)
        judged = judge(ruled, self._base_results)
        judged += apply_rules(side.config.rules, self._provenance.doubts(judged), environment)
        if not (new := [rule for rule in written.rules if rule not in side.config.rules]):
            return judged
        excused = environments.ruled(new, judged, environment, _environments(self.head))
        return list(map(under_new_rule, judged, excused))


def _with(side: Side, config: Config) -> Side:
    models = {name: config.models.get(name, model) for name, model in side.models.items()}
    return replace(side, config=config, models=models)


def _environments(models: dict[str, Checked]) -> dict[str, Environment]:
    return {name: model.task.environment for name, model in models.items() if model.task}


def _unmeasured(item: Work | Result) -> Work | Result:
    if isinstance(item, Work) and item.step.measured:
        return item.step.result("skipped", None, "Not measured again to verify a fix.")
    return item
