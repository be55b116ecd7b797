"""One check from start to end. The command, the Action and a runner's job all call this."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trt_ci.acceptance import accept_all
from trt_ci.errors import ConfigError, TrtbotError
from trt_ci.formats import is_program
from trt_ci.results import Environment, Note, Report, Result, Suggestion
from trt_ci.vocabulary import SUITES, SuiteName
from trt_ci.wording import listing
from trt_runner.backends.gpu import find_gpu
from trt_runner.backends.torch_versions import BACKEND as TORCH_TENSORRT
from trt_runner.check import fixes, pairing, targets
from trt_runner.check.assessment import Assessor
from trt_runner.check.loader import Loaded, load
from trt_runner.check.needs import need_files
from trt_runner.check.request import CheckRequest
from trt_runner.check.saving import save_models
from trt_runner.check.sides import Sides, open_sides
from trt_runner.check.sources import with_location
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.pool import Pool, open_pool, side_by_side
from trt_runner.suites.context import CheckContext
from trt_runner.suites.registry import suite_named
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import Cache
from trt_runner.workspace.preparation import Preparer
from trt_runner.workspace.side import find_config

Sink = Callable[[str], None]


def run_check(request: CheckRequest, progress: Sink, log: Sink) -> Report:
    """Raises ``TrtbotError`` when the check cannot be done. A broken config is a report."""
    report = Report(
        environment=Environment(backend=request.backend or "auto", version=""),
        results=[],
        target=request.target_name,
        head=request.head.commit,
        base=request.base.commit if request.base else None,
    )
    try:
        file = find_config(request.head.root)
    except ConfigError as error:
        result, suggestions = fixes.for_broken_config(request.head.root, error)
        return report.but(results=[result], suggestions=suggestions)
    sides = open_sides(request, file)
    report = report.but(target=sides.target_name, notes=sides.notes)
    asked_for = request.selection.suites or sides.head.config.suites
    has_work = _has_work(sides, asked_for)
    if has_work and sides.head.target.gpu and not find_gpu():
        raise TrtbotError(
            f"The target {sides.target_name} has `gpu: true`, and this machine has no GPU. Check "
            "it on one, or add a target without `gpu` for what a CPU can show."
        )
    need_files(sides, asked_for)
    cache = Cache(request.cache_dir, fresh=request.selection.fresh)
    with (
        open_pool(request.isolation, log) as pool,
        closing(Artifacts(request.cache_dir, pool.scratch, fresh=request.selection.fresh)) as made,
    ):
        stages = _Stages(request, asked_for, pool, cache, made, progress, log)
        formatting, remarks = stages.format(sides)
        report = report.but(suggestions=formatting, notes=report.notes + remarks)
        if has_work:
            return stages.check(sides, report)
        lowered = sides.bar.results(sides.head, {}, {}) if sides.bar else []
        return report.but(results=[with_location(result, sides.head) for result in lowered])


def _has_work(sides: Sides, asked_for: list[SuiteName]) -> bool:
    without_models = (suite_named(n).checks_repository(sides.head, asked_for) for n in SUITES)
    return any(side.models for side in sides.both) or any(without_models)


def _needs_backend(sides: Sides, asked_for: list[SuiteName]) -> bool:
    suites = (suite for suite in map(suite_named, SUITES) if suite.needs_backend)
    conditions = (rule.when for side in sides.both for rule in side.config.rules)
    return (
        any(side.models for side in sides.both)
        or any(suite.checks_repository(sides.head, asked_for) for suite in suites)
        or any(when.tensorrt is not None or when.backend for when in conditions)
    )


@dataclass(frozen=True)
class _Stages:
    request: CheckRequest
    asked_for: list[SuiteName]
    pool: Pool
    cache: Cache
    artifacts: Artifacts
    progress: Sink
    log: Sink

    def check(self, sides: Sides, report: Report) -> Report:
        self.progress("loading models")
        committed = fixes.editable_files(sides.head.tree)
        sides = self._prepare(sides)
        environment, head, base = self._load(sides)
        sides, base = self._pair(sides, head, base)
        context = self._context(sides, environment)
        assessor = Assessor(self.request, context, head, base, sides.bar)
        results = assessor.results()
        suggestions = fixes.verified(results, assessor, context)
        suggestions += fixes.from_steps(results, assessor, sides.head.tree, committed)
        report = report.but(
            environment=environment,
            results=[
                with_location(r, sides.head).but(candidate_fixes=[], line_fixes=[]) for r in results
            ],
            suggestions=fixes.without_overlaps(suggestions + report.suggestions),
            notes=report.notes + assessor.notes(),
            models=assessor.summaries(),
        )
        if folder := self.request.save:
            tasks = [model.task for model in assessor.head.values() if model.task]
            report = save_models(report, tasks, folder, context)
        _require_intact(head.values())
        if sides.head.target.gpu and assessor.any_changed:
            return _executed(report, partial_run=bool(self.request.selection.suites))
        return report

    @property
    def _some_models(self) -> bool:
        return bool(self.request.only_file or self.request.selection.models)

    def format(self, sides: Sides) -> tuple[list[Suggestion], list[Note]]:
        head, base = sides.head, sides.base
        if not (base and head.config.formatters) or self.request.only_file:
            return [], []
        from trt_runner.check.formatters import format_suggestions

        self.progress("formatters")
        return format_suggestions(
            head.config.formatters, head.tree, base.tree, self.request.isolation, time_limit()
        )

    def _prepare(self, sides: Sides) -> Sides:
        own = self.request.head.working_tree
        commands = any(
            suite_named(name).runs_commands(sides.head, self.asked_for, self._some_models)
            for name in SUITES
        )
        reuse = self.request.reuse_exports and not self.request.selection.fresh
        preparer = Preparer(
            own, self.pool, self.artifacts, self.progress, self.log, commands, reuse_exports=reuse
        )
        *base, head = preparer.prepare(sides.both)
        return replace(sides, head=head, base=base[0] if base else None)

    def _load(self, sides: Sides) -> tuple[Environment, dict[str, Loaded], dict[str, Loaded]]:
        """Starts the backend while it reads head's and base's models."""
        head, pool, cache = sides.head, self.pool, self.cache
        if not _needs_backend(sides, self.asked_for):
            return targets.without_backend(head.target), {}, {}
        env, store = head.worker_env(pool.isolation, "engine"), head.trusted or not head.target.env
        models = [(side, name) for side in sides.both for name in side.models]
        jobs: list[Callable[[], Any]] = [
            partial(targets.identify, head.target, pool, env, cache, store=store)
            if self._needs_onnx_backend(sides)
            else lambda: None,
            *(partial(load, name, side, self.request, pool, cache) for side, name in models),
        ]
        environment, *loaded = side_by_side(lambda job: job(), jobs)
        by_side: dict[str, dict[str, Loaded]] = {"head": {}, "base": {}}
        for (side, name), one in zip(models, loaded, strict=True):
            by_side[side.name][name] = one
        if environment:
            environment = environment.but(target_tensorrt=head.target.tensorrt)
        else:
            own = (one.environment for one in by_side["head"].values() if one.environment)
            environment = next(own, targets.without_backend(head.target))
        return environment, by_side["head"], by_side["base"]

    def _pair(
        self, sides: Sides, head: dict[str, Loaded], base: dict[str, Loaded]
    ) -> tuple[Sides, dict[str, Loaded]]:
        """Gives head's names to the models of base that only their content can identify."""
        if not (sides.base and sides.bar):
            return sides, base
        names = pairing.by_content(sides.base, base, sides.head, head)
        side = pairing.renamed(sides.base, names)
        if self.request.selection.models:
            side = replace(side, models={n: m for n, m in side.models.items() if n in head})
        base = {
            name: base.get(name) or load(name, side, self.request, self.pool, self.cache)
            for name in side.models
        }
        return replace(sides, base=side, bar=sides.bar.with_renames(names)), base

    def _needs_onnx_backend(self, sides: Sides) -> bool:
        head = sides.head
        if head.target.backend != "auto":
            return head.target.backend != TORCH_TENSORRT
        paths = [model.path for side in sides.both for model in side.models.values()]
        suites = (suite for suite in map(suite_named, SUITES) if suite.needs_backend)
        others = (suite.checks_repository(head, self.asked_for) for suite in suites)
        return not (paths and all(map(is_program, paths))) or any(others)

    def _context(self, sides: Sides, environment: Environment) -> CheckContext:
        return CheckContext(
            head=sides.bar.imposed_on(sides.head) if sides.bar else sides.head,
            base=sides.base,
            asked_for=self.asked_for,
            some_models=self._some_models,
            environment=environment,
            pool=self.pool,
            cache=self.cache,
            progress=self.progress,
            log=self.log,
        )


def _require_intact(models: Iterable[Loaded]) -> None:
    if changed := [name for model in models if model.watch for name in model.watch.changed()]:
        raise TrtbotError(f"{listing(changed)} changed during the check. Run it again.")


def _executed(report: Report, *, partial_run: bool) -> Report:
    """A target that requires a GPU passes a changed model only by executing it."""
    executed = (result for result in report.results if result.evidence == "executed")
    passes = accept_all(report, "anyone").outcome == "passed"
    if not passes or any(result.model or partial_run for result in executed):
        return report
    message = (
        f"The target {report.target} has `gpu: true`, and nothing was executed on the GPU. "
        "Run the shapes or accuracy suite on it."
    )
    idle = Result(
        id="gpu", model="", suite="accuracy", status="error", evidence=None, message=message
    )
    return report.but(results=[*report.results, idle])
