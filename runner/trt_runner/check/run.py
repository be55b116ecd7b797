"""One check from start to end: make the sides, load, plan, run, judge, fix.

The command, the Action and a runner's job all call ``run_check``.
"""

from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

from trt_ci.errors import ConfigError, TrtbotError
from trt_ci.report import Environment, Note, Report
from trt_ci.results import Suggestion
from trt_ci.vocabulary import SUITES
from trt_runner.backends.gpu import find_gpu
from trt_runner.check import environments, judging, pairing
from trt_runner.check.determinism import with_determinism
from trt_runner.check.judging import Assessment, config_error
from trt_runner.check.loader import Loaded, load
from trt_runner.check.planning import Planner, perform
from trt_runner.check.production import Production
from trt_runner.check.reporting import report_of, with_results_of
from trt_runner.check.request import CheckRequest
from trt_runner.check.scheduler import Scheduler
from trt_runner.check.sides import Sides, need_files, open_sides
from trt_runner.check.trials import TROUBLE, Search, without_overlaps
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.pool import Pool, open_pool, side_by_side
from trt_runner.suites.context import CheckContext
from trt_runner.suites.registry import suite_named
from trt_runner.suites.suite import Needs
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import Cache, digest_of, key_of
from trt_runner.workspace.preparation import Preparer
from trt_runner.workspace.side import Side, find_config
from trt_runner.workspace.tree import Tree

Sink = Callable[[str], None]
_Value = TypeVar("_Value")


def run_check(
    request: CheckRequest,
    progress: Sink,
    log: Sink,
    judged: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Checks head against base. Raises ``TrtbotError`` when that cannot be done.

    If fixes are then searched for, ``judged`` first gets the report without them.
    """
    with (
        open_pool(request.isolation, log) as pool,
        closing(Artifacts(request.cache_dir, pool.scratch, fresh=request.selection.fresh)) as made,
    ):
        check = _Check(request, pool, made, progress, log)
        found = with_determinism(check.assess(request.head), request, check.preparer.exported_again)
        formatting, remarks = check.formatting or ([], [])
        report = report_of(found, request, without_overlaps(formatting), remarks)

        @cache
        def hand_over() -> None:
            if request.waits:
                pool.end_idle()
            judged(report.but(searching=True))

        def searching(text: str) -> None:
            hand_over()
            progress(text)

        try:
            return _with_fixes(report, found, check, searching)
        except (TrtbotError, OSError) as error:
            return report.but(searching=True).with_search_stopped(str(error))


def _with_fixes(report: Report, found: Assessment, check: "_Check", progress: Sink) -> Report:
    """Returns the report with each fix that a search finds and a trial confirms."""
    request, pool = check.request, check.pool
    if found.production:
        context, results = replace(found.production.context, progress=progress), found.results
        for name in context.suites:
            results = suite_named(name).search_fixes(results, found.head, found.base, context)
        found = replace(found, results=results)
        report = with_results_of(report, found)
    if not any(result.status in TROUBLE for result in found.results):
        return report
    # Imported here, since a healthy check needs none of them.
    from trt_runner.check.fixes import verified_fixes
    from trt_runner.check.repairs import Repairs
    from trt_runner.check.rewrites import verified_rewrites

    search = Search(request.head, found, partial(check.assess, like=found), pool, progress)
    rewrites = list(verified_rewrites(search, request.rewrites))
    repairs = Repairs(search)
    repairs.find()
    repaired = repairs.cured.union(*(each.fixes for each in rewrites))
    fixes = repairs.suggestions + verified_fixes(search, repaired)
    return report.but(
        suggestions=without_overlaps(fixes + report.suggestions),
        rewrites=rewrites,
        notes=report.notes + repairs.notes,
    )


class _Check:
    """Holds what the assessments of head and of its patched forms share."""

    def __init__(
        self, request: CheckRequest, pool: Pool, artifacts: Artifacts, progress: Sink, log: Sink
    ) -> None:
        self.request, self.pool, self._progress, self._log = request, pool, progress, log
        self._cache = Cache(request.cache_dir, fresh=request.selection.fresh)
        self._scheduler = Scheduler(pool, self._cache, progress)
        reuse = request.reuse_exports and not request.selection.fresh
        own = request.head.working_tree
        self.preparer = Preparer(own, pool, artifacts, progress, log, reuse, request.only_file)
        self._known: dict[Hashable, Any] = {}
        self.formatting: tuple[list[Suggestion], list[Note]] | None = None

    def assess(self, tree: Tree, like: Assessment | None = None) -> Assessment:
        """Returns the judged results for this tree as head.

        ``like`` is the assessment of the tree that this one is a patch of. It is then taken only
        as far as that one got, and nothing is timed again.
        """
        try:
            return self._assess(tree, like)
        except ConfigError as error:
            return Assessment([config_error(error)], error=error)

    def _assess(self, tree: Tree, like: Assessment | None) -> Assessment:
        file = find_config(tree.root, tree.patch)
        if like and like.error:
            return Assessment([])
        sides = open_sides(self.request.but(head=tree), file)
        has_work = any(side.models for side in sides.both) or bool(sides.needs)
        if has_work and sides.head.target.gpu and not find_gpu():
            raise TrtbotError(
                f"The target {sides.target_name} has `gpu: true`, and this machine has no GPU. "
                "Check it on one, or add a target without `gpu` for what a CPU can show."
            )
        need_files(sides)
        # Formatters come first, since commands may write into the trees.
        self.formatting = self.formatting or self._format(sides)
        if not has_work:
            return Assessment(sides.bar.results(sides.head, {}, {}) if sides.bar else [], sides)
        if not like:
            self._progress("loading models")
        with self.preparer.prepared(sides.both, shells=Needs.SHELL in sides.needs) as prepared:
            sides = sides.with_sides(prepared)
            found = self._run(sides, timed=not like)
            return judging.with_demands(found, partial(self._run, timed=False))

    def _run(self, sides: Sides, *, timed: bool) -> Assessment:
        """Loads the prepared sides' models, runs the suites and judges what they found."""
        environment, head, base = self._load(sides)
        sides, of_script, of_base_script = sides.with_script_shapes(head, base)
        sides, base = self._pair(sides, head, base)
        context = CheckContext(
            head=sides.bar.imposed_on(sides.head) if sides.bar else sides.head,
            base=sides.base,
            asked_for=sides.asked_for,
            some_models=sides.some_models,
            environment=environment,
            pool=self.pool,
            cache=self._cache,
            progress=self._progress,
            log=self._log,
            perform=partial(perform, self._scheduler, environment),
        )
        planner = Planner(context, self._scheduler, self.request)
        checked, checked_on_base = planner.check_models(head, base)
        # A repository's own tests are too slow to run for each patch.
        of_head, of_base = self._once("repository", planner.check_repositories)
        production = Production(context, head, base, self.request.head.working_tree)
        of_head, of_base = of_head + production.of_head(), of_base + production.of_base()
        of_head, of_base = of_head + of_script, of_base + of_base_script
        compared = planner.check_pairs(checked, checked_on_base, timed=timed)
        found = Assessment([], sides, checked, checked_on_base, production)
        partial_run = bool(self.request.selection.suites) or sides.some_models
        results = judging.judged(found, compared + of_head, of_base, partial_run=partial_run)
        return replace(found, results=results)

    def _format(self, sides: Sides) -> tuple[list[Suggestion], list[Note]]:
        head, base = sides.head, sides.base
        if not (base and head.config.formatters) or self.request.only_file:
            return [], []
        from trt_runner.check.formatters import format_suggestions

        self._progress("formatters")
        return format_suggestions(
            head.config.formatters, head.tree, base.tree, self.request.isolation, time_limit()
        )

    def _load(self, sides: Sides) -> tuple[Environment, dict[str, Loaded], dict[str, Loaded]]:
        """Starts the backend while it reads head's and base's models."""
        target = sides.head.target
        identify = partial(
            environments.of_onnx_models,
            sides.both,
            self.pool,
            self._cache,
            required=Needs.BACKEND in sides.needs,
        )
        models = [(side, name) for side in sides.both for name in side.models]
        jobs: list[Callable[[], Any]] = [
            # `key_of` hashes trtbot's source on its first call, which each thread would repeat.
            partial(self._once, key_of(target), identify),
            *(partial(self._loaded, side, name) for side, name in models),
            # The first thread that is free imports the suites.
            lambda: list(map(suite_named, SUITES)),
        ]
        environment, *loaded, _ = side_by_side(lambda job: job(), jobs)
        by_side: dict[str, dict[str, Loaded]] = {"head": {}, "base": {}}
        for (side, name), one in zip(models, loaded, strict=True):
            by_side[side.name][name] = one
        of_programs = (one.environment for one in by_side["head"].values() if one.environment)
        environment = environment or next(of_programs, None) or environments.without_backend(target)
        return environment, by_side["head"], by_side["base"]

    def _loaded(self, side: Side, name: str) -> Loaded:
        entry, patch = side.models[name], side.tree.patch
        settings = digest_of(entry, side.target, name in side.config.models)
        key = side.root, name, settings, patch.get(entry.path)
        return self._once(key, partial(load, name, side, self.request, self.pool, self._cache))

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
        base = {name: self._loaded(side, name) for name in side.models}
        return replace(sides, base=side, bar=sides.bar.with_renames(names)), base

    def _once(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        if key not in self._known:
            self._known[key] = compute()
        value: _Value = self._known[key]
        return value
