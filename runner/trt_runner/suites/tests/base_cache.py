"""Remembers a base whose tests all passed.

Tests may depend on anything on the machine, which no key covers. So a remembered base never
excuses or blames: it only spares base's run where head is at least as good.
"""

from trt_ci.config.schema import OwnTests
from trt_ci.results import Record
from trt_runner.backends.gpu import driver_version
from trt_runner.backends.kinds import installed_libraries
from trt_runner.isolation.sandbox import Finished
from trt_runner.suites.context import CheckContext
from trt_runner.suites.tests.junit import Case
from trt_runner.suites.tests.running import Run
from trt_runner.workspace.cache import key_of
from trt_runner.workspace.shell import SideShell
from trt_runner.workspace.side import Side


class _Stored(Record):
    cases: list[Case]


class BaseCache:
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
