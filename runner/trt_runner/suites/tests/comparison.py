"""Turns the runs of one command into results, and finds what head lost."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from trt_ci.config.schema import Rule
from trt_ci.judge import judge
from trt_ci.results import BaseOutcome, Result
from trt_ci.rules import apply_rules, matching
from trt_ci.summary.selection import grouped
from trt_ci.vocabulary import Change
from trt_runner.suites.context import CheckContext
from trt_runner.suites.tests.junit import Case, Name
from trt_runner.suites.tests.messages import Wording
from trt_runner.suites.tests.places import Places
from trt_runner.suites.tests.running import Run

MAX_LISTED = 10_000
"""Tests in one report, which an upload and a page must hold. The rest are counted."""
_MOST_QUOTED = 100
_NOT_ON_BASE = BaseOutcome(status="not_run", summary="not in its report")
_NONE_PASSED = "No test passed. Each failure is a known one, but nothing was shown to work."
_GAVE_UP = (
    "The command stops at a known failure, so the tests after it did not run. Remove `-x`, "
    "`--maxfail`, `--stop-on-failure` or `--gtest_fail_fast`."
)
_SHELL_SAW_A_CRASH = re.compile(
    r"(?:^|\d )(?:Segmentation fault|Aborted|Bus error|Killed|Illegal instruction"
    r"|Floating point exception)(?:$|\s+\(core dumped\))",
    re.MULTILINE,
)
_MOST_COMPARED = 200
"""New tests of one class whose words are compared with each vanished test's."""


@dataclass(frozen=True)
class Comparison:
    wording: Wording
    context: CheckContext
    head: Run
    base: Run | None
    """None if there is no base, or it lacks this command."""
    flaky: dict[Name, Case] = field(default_factory=dict)
    """The failure of each test that head's other run passed."""
    repeated: frozenset[Name] = frozenset()
    """The tests that failed in both of head's runs."""

    @cached_property
    def lost(self) -> list[Name]:
        """The tests that ran on base, and that head lacks, skips or runs less often."""
        if self.head.trouble:
            return []
        return [name for name, old in self._before.items() if _lost(old, self.head.cases.get(name))]

    @cached_property
    def renamed(self) -> dict[Name, Name]:
        """For each vanished test that seems to pass under another name, that name."""
        cases = self.head.cases
        added = [n for n, case in cases.items() if n not in self._before and case.passes]
        return _renames([name for name in self.lost if name not in cases], added)

    @cached_property
    def new_failures(self) -> set[Name]:
        """The failures that neither base nor a rule excuses, even one that awaits acceptance."""
        return self._failures("regressed")

    @property
    def excused_by_base(self) -> set[Name]:
        return self._failures("unchanged")

    def _failures(self, change: Change) -> set[Name]:
        context, failing = self.context, self.head.failing
        now = [self.wording.test(self.head.cases[name]) for name in failing]
        written = context.head.file.config if context.head.file else context.head.config
        now = apply_rules(written.rules, now, context.environment)
        before = [self.wording.test(self._before[name]) for name in failing & self._before.keys()]
        if context.base:
            before = apply_rules(context.base.config.rules, before, context.environment)
        judged = (r for r in judge(now, before) if r.status == "failed" and r.change == change)
        return {tuple(result.detail[1:]) for result in judged}

    def with_second_run_of_base(self, second: Run) -> "Comparison":
        """Keeps as base's failures only those of both runs, each at its smaller size."""
        assert self.base
        first, second = (second, self.base) if self.base.trouble else (self.base, second)
        cases = dict(first.cases)
        for name in self.head.failing & first.failing:
            again = second.cases.get(name)
            if again is None:
                del cases[name]
            elif again.failures < cases[name].failures:
                cases[name] = again
        return replace(self, base=replace(first, cases=cases))

    def with_second_run(self, second: Run) -> "Comparison":
        """Tells flaky tests from repeated failures, unless the second run broke."""
        first = self.head
        if second.trouble:
            return self
        cases, flaky = second.cases | first.cases, {}
        for name in first.cases.keys() & second.cases.keys():
            both = first.cases[name], second.cases[name]
            passed = next((c for c in both if c.outcome == "passed"), None)
            failed = next((c for c in both if c.fails), None)
            # A test whose failing namesake is merely missing has not passed.
            if passed and failed and passed.passes > failed.passes:
                cases[name], flaky[name] = passed, failed
            elif failed:
                whole = (case for case in both if case.fails and case.runs >= failed.runs)
                cases[name] = min(whole, key=lambda case: case.failures)
        repeated = frozenset(first.failing & second.failing)
        return replace(self, head=replace(first, cases=cases), flaky=flaky, repeated=repeated)

    def results(self) -> tuple[list[Result], list[Result]]:
        """Returns head's results, and those of base that they are judged against."""
        context, wording = self.context, self.wording
        names = self._by_importance()
        rules, room = context.head.config.rules, MAX_LISTED // len(context.head.config.tests)
        listed = list(self._tests(names if rules else names[:room]))
        listed = listed[:room] + _witnesses(rules, listed[room:])
        head = [self._command(unlisted=len(names) - len(listed)), *listed]
        if self.base is None:
            return head, []
        if self.base.trouble and not self.head.trouble:
            head.append(wording.not_compared(self.base.trouble, self.base.finished))
        before = (self._before.get(tuple(result.detail[1:])) for result in listed)
        return head, [self._whole(self.base, 0), *map(wording.test, filter(None, before))]

    @property
    def _before(self) -> dict[Name, Case]:
        return self.base.cases if self.base else {}

    def _by_importance(self) -> list[Name]:
        cases, before = self.head.cases, self._before
        failing = self.head.failing
        ranked = (
            (name for name in cases if name in self.new_failures),
            self.flaky,
            self.lost,
            (name for name in cases if name in failing),
            (n for n in cases if n not in before or before[n].outcome != cases[n].outcome),
            cases,
        )
        return list(dict.fromkeys(name for names in ranked for name in names))

    def _tests(self, names: Sequence[Name]) -> Iterator[Result]:
        wording, lost = self.wording, set(self.lost)
        places = Places(self.context.head.tree.files)
        for index, name in enumerate(names):
            case, old = self.head.cases.get(name), self._before.get(name)
            quoted = index < _MOST_QUOTED
            if failure := self.flaky.get(name):
                result = wording.flaky(failure, places.of(failure), quoted=quoted)
            elif case and case.fails and (name in self.new_failures or name not in lost):
                twice = name in self.repeated
                result = wording.failure(case, places.of(case), quoted=quoted, twice=twice)
                if old and 0 < old.failures < case.failures:
                    more = f"It fails in {case.failures:,} places, and on base in {old.failures:,}."
                    result = result.but(message=f"{more} {result.message}")
            elif old and name in lost:
                result = wording.lost(old, case, self.renamed.get(name))
            else:
                result = wording.test(self.head.cases[name])
            is_new = self.base and not old and result.status in ("failed", "warned")
            yield result.but(base=_NOT_ON_BASE) if is_new else result

    def _command(self, unlisted: int) -> Result:
        head, base = self.head, self.base
        if trouble := self._hidden_by_known_failures():
            head = replace(head, trouble=trouble)
        if not head.trouble and head.fails_fast and head.failing and not self.new_failures:
            return self.wording.broken(_GAVE_UP, head.finished)
        if not (head.trouble or self.new_failures or any(c.passes for c in head.cases.values())):
            return self.wording.broken(_NONE_PASSED, head.finished)
        if not head.trouble:
            return self._whole(head, unlisted)
        context = self.context
        waits = any(target.gpu for target in context.head.config.targets.values())
        if head.all_skipped and waits and not context.environment.gpu and not self._ran_on_base:
            return self.wording.waits_for_gpu()
        # Base excuses a failing test. It never excuses running none.
        as_on_base = bool(base and base.trouble)
        blamed = not (as_on_base or head.finished.over_limit)
        return self.wording.broken(head.trouble, head.finished, blamed=blamed, on_base=as_on_base)

    @property
    def _ran_on_base(self) -> bool:
        return bool(self.base and not self.base.trouble)

    def _hidden_by_known_failures(self) -> str:
        """Returns new trouble that the exit status hides, since known failures make it fail too."""
        head, base = self.head.finished, self.base
        if not (head.problem and base) or base.trouble or self.head.trouble or self.new_failures:
            return ""
        if self.lost and _SHELL_SAW_A_CRASH.search(head.output):
            return "A program of the command crashed, and tests that base ran are missing."
        # Some programs exit with the number of their failures.
        same = base.failing == self.head.failing and not self.flaky
        if same and base.finished.problem and base.finished.status != head.status:
            return (
                f"The command {head.problem} and base's {base.finished.problem}, though the same "
                "tests fail. Something went wrong that its report does not show."
            )
        return ""

    def _whole(self, run: Run, unlisted: int) -> Result:
        if run.trouble:
            return self.wording.broken(run.trouble, run.finished)
        on_head = run is self.head
        return self.wording.counts(
            list(run.cases.values()),
            lost=len(self.lost) - len(self.renamed) if on_head else 0,
            unlisted=unlisted,
            base_reused=bool(on_head and self.base and self.base.reused),
        )


def _lost(old: Case, new: Case | None) -> bool:
    if old.outcome in ("skipped", "xfailed"):
        return False
    if new is None or new.outcome in ("skipped", "xfailed"):
        # An error with no class may stand for a file or a set-up, which has no entry once it works.
        return not (new is None and old.outcome == "error" and len(old.name) == 1)
    return new.passes < old.passes and new.runs < old.runs


def _witnesses(rules: Sequence[Rule], unlisted: list[Result]) -> list[Result]:
    """Returns an unlisted result of each status for each rule, so that none looks stale."""
    found = ({result.status: result for result in matching(rule, unlisted)} for rule in rules)
    return list({result.id: result for each in found for result in each.values()}.values())


def _renames(gone: Sequence[Name], added: Sequence[Name]) -> dict[Name, Name]:
    """Returns the new name of each test that moved to another class, or gained words."""
    by_own_name = grouped(added, lambda name: name[-1])
    found = {old: by_own_name[old[-1]].pop() for old in gone if by_own_name.get(old[-1])}
    by_class = grouped(chain(*by_own_name.values()), lambda name: name[:-1])
    for old in (name for name in gone if name not in found):
        siblings = by_class.get(old[:-1], [])
        if new := next((n for n in siblings[:_MOST_COMPARED] if _is_reworded(old, n)), None):
            siblings.remove(new)
            found[old] = new
    return found


def _is_reworded(old: Name, new: Name) -> bool:
    """Whether the new name has all words of the old. With fewer, the test may ask less."""
    return bool(_words(old)) and _words(old) <= _words(new)


def _words(name: Name) -> set[str]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name[-1])
    return set(re.findall(r"[^\W_]+", spaced.lower())) - {"test"}
