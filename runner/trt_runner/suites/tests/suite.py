"""Runs each command on head, on base unless that is known, and again to confirm a failure.

These runs are no steps, since each depends on the one before. Each gets a copy at the prepared
tree's own path, which build folders have recorded.
"""

from dataclasses import replace

from trt_ci.config.schema import Config, OwnTests
from trt_ci.demands.comparison import renamed_tests
from trt_ci.results import Record, Result
from trt_ci.rules import skips_all
from trt_ci.vocabulary import SuiteName
from trt_runner.backends.gpu import driver_version
from trt_runner.backends.kinds import installed_libraries
from trt_runner.isolation.sandbox import Finished
from trt_runner.suites.context import CheckContext
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Needs, Suite
from trt_runner.suites.tests.comparison import Comparison
from trt_runner.suites.tests.junit import Case
from trt_runner.suites.tests.messages import Wording
from trt_runner.suites.tests.running import Run, run_tests
from trt_runner.workspace.cache import key_of
from trt_runner.workspace.shell import SideShell
from trt_runner.workspace.side import Side


class Tests(Suite):
    def needs(self, config: Config, asked_for: list[SuiteName], some_models: bool) -> Needs:
        if config.tests and ("tests" in asked_for or not (asked_for or some_models)):
            return Needs.TREE | Needs.SHELL
        return Needs.TREE if asked_for == ["tests"] else Needs.NOTHING

    def repository_results(self, context: CheckContext) -> tuple[list[Result], list[Result]]:
        needs = self.needs(context.head.config, context.asked_for, context.some_models)
        if Needs.SHELL not in needs:
            problem = "The config has no `tests`, so there is no test to run."
            return [Step(suite="tests").error(problem)] if needs else [], []
        if context.environment.gpu:
            context.pool.end_idle()  # Each holds some of the GPU's memory.
        both = [_check(name, tests, context) for name, tests in context.head.config.tests.items()]
        return [r for head, _ in both for r in head], [r for _, base in both for r in base]


def _check(name: str, tests: OwnTests, context: CheckContext) -> tuple[list[Result], list[Result]]:
    head, base, environment = context.head, context.base, context.environment
    wording = Wording(name, environment.gpu)

    def is_skipped(side: Side) -> bool:
        return skips_all(side.config.rules, wording.step.id, None, environment)

    def run(side: Side, own: OwnTests, remark: str = "") -> Run:
        context.progress(f"{side.name}: {wording.step.id}{remark}")
        return run_tests(side, own, gpu=environment.gpu is not None)

    if is_skipped(head):
        return [wording.left_out()], [wording.left_out()]
    found = Comparison(wording, context, run(head, tests), None)
    if base and not is_skipped(base) and (before := _on_base(name, head, base)):
        cache = _BaseCache(base, before, context)
        found = replace(found, base=cache.recall())
        if not found.base or found.head.trouble or found.head.failing or found.lost:
            cache.remember(fresh := run(base, before))
            found = replace(found, base=fresh)
            broke = fresh.trouble and not fresh.finished.over_limit
            if (broke or found.excused_by_base) and not found.head.trouble:
                found = found.with_second_run_of_base(run(base, before, ", once more"))
    if found.new_failures and not found.head.trouble:
        found = found.with_second_run(run(head, tests, ", once more"))
    return found.results()


def _on_base(name: str, head: Side, base: Side) -> OwnTests | None:
    """Returns base's own command, which may have had another name."""
    theirs = base.config.tests
    old_names = {new: old for old, new in renamed_tests(theirs, head.config.tests).items()}
    return theirs.get(old_names.get(name, name))


class _Stored(Record):
    cases: list[Case]


class _BaseCache:
    """Remembers a base whose tests all passed.

    Tests may depend on anything on the machine, which no key covers. So a remembered base never
    excuses or blames: it only spares base's run where head is at least as good.
    """

    def __init__(self, base: Side, tests: OwnTests, context: CheckContext) -> None:
        self._cache, self._key = context.cache, ""
        # What is fetched, copied or missing is not in the commit, and may decide which tests exist.
        whole = not (base.config.prepare or base.copied or base.missing_parts or base.problems)
        if whole and base.trusted and base.tree.commit and isinstance(base.shell, SideShell):
            code = base.tree.commit, base.tree.folder, base.shell.python.key, list(base.exports)
            machine = context.environment, installed_libraries(), driver_version()
            self._key = key_of("tests", tests, base.target.env, *code, *machine)

    def recall(self) -> Run | None:
        if not (self._key and (stored := self._cache.get(self._key, _Stored))):
            return None
        return Run(Finished(0, "", None), {case.name: case for case in stored.cases}, reused=True)

    def remember(self, run: Run) -> None:
        if self._key and not (run.trouble or run.failing):
            self._cache.put(self._key, _Stored(cases=list(run.cases.values())))
