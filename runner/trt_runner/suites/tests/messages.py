"""The results of the tests suite."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trt_ci.results import Failure, Location, Result
from trt_ci.vocabulary import Evidence, Status
from trt_ci.wording import count
from trt_runner.isolation.sandbox import Finished
from trt_runner.suites.step import Step
from trt_runner.suites.tests.junit import Case, Name, Outcome

_QUOTED_LINES, _QUOTED_CHARACTERS, _SUMMARY_CHARACTERS = 15, 1500, 100
_WORDS: dict[Outcome, str] = {
    "failed": "failed",
    "error": "could not run",
    "passed": "passed",
    "xfailed": "failed as expected",
    "skipped": "skipped",
}


@dataclass(frozen=True)
class Wording:
    """Words the results of the command with this name."""

    name: str
    gpu: str | None

    def test(self, case: Case) -> Result:
        """Returns a test's result, with no place or quoted output."""
        if case.fails:
            return self.failure(case, None, quoted=False, twice=False)
        if case.outcome == "passed":
            return self._result("passed", f"{_title(case)} passed.", case, summary="passed")
        message = _with_reason(f"{_title(case)} {_idle(case)}", case)
        return self._result("skipped", message, case, summary=_WORDS[case.outcome])

    def failure(self, case: Case, place: Location | None, *, quoted: bool, twice: bool) -> Result:
        verb = "fails" if case.outcome == "failed" else "has an error"
        opening = f"{_title(case)} {verb}{_at(place)}{', in both of two runs' if twice else ''}"
        return self._result(
            "failed",
            _with_reason(opening, case) + (_quote(case) if quoted else ""),
            case,
            summary=case.reason[:_SUMMARY_CHARACTERS] or _WORDS[case.outcome],
            failure=Failure(kind="test", subject=repr(case.name), extent=case.failures),
            location=place,
        )

    def flaky(self, case: Case, place: Location | None, *, quoted: bool) -> Result:
        opening = f"{_title(case)} is flaky. It passed in one run, and in the other failed"
        message = _with_reason(opening + _at(place), case) + (_quote(case) if quoted else "")
        failure = Failure(kind="flaky-test")
        return self._result(
            "warned", message, case, summary="flaky", failure=failure, location=place
        )

    def lost(self, old: Case, new: Case | None, renamed: Name | None) -> Result:
        before = f"{_title(old)} {_WORDS[old.outcome]} on base"
        if renamed:
            message = f"{before}, and seems to be {'.'.join(renamed)} now, which passes."
            found = self._result("warned", message, old, summary="renamed", role="difference")
            return found.but(evidence=None, failure=Failure(kind="renamed-test"), change="removed")
        if new is None:
            message, summary = f"{before}, and is gone from head's report.", "vanished"
        elif new.runs:
            message = f"{_title(old)} passed on base {old.passes} times, and on head {new.passes}."
            summary = "runs less often"
        else:
            message = _with_reason(f"{before}, and now {_idle(new)}", new).removesuffix(".") + "."
            summary = "now skipped" if new.outcome == "skipped" else "now expected to fail"
        advice = "Restore it or, if this is intended, accept it."
        return self._result("failed", f"{message} {advice}", old, summary=summary).but(
            evidence=None,
            failure=Failure(kind="lost-test"),
            acceptable=True,
            asks_less=True,
            content=f"{summary} {old.runs} {new.runs if new else 0}",
        )

    def counts(
        self, cases: Sequence[Case], *, lost: int, unlisted: int, base_reused: bool
    ) -> Result:
        tally = Counter(case.outcome for case in cases)
        summary = ", ".join(f"{tally[o]:,} {words}" for o, words in _WORDS.items() if tally[o])
        where = f"with the {self.gpu} at hand" if self.gpu else "with no GPU"
        sentences = [
            f"The command reported {count(len(cases), 'test')} {where}: {summary}.",
            f"It no longer runs {count(lost, 'test')} that base ran." if lost else "",
            f"The report leaves out the {unlisted:,} that tell least." if unlisted else "",
            "Base's outcomes are from an earlier run." if base_reused else "",
        ]
        summary += f"; {lost:,} no longer run" if lost else ""
        summary += f"; {unlisted:,} not listed" if unlisted else ""
        status: Status = "passed" if tally["passed"] else "skipped"
        message = " ".join(filter(None, sentences))
        return self._result(status, message, summary=f"ran to its end: {summary}", role="check")

    def broken(
        self, trouble: str, finished: Finished, *, blamed: bool = False, on_base: bool = False
    ) -> Result:
        remark = " Base's tests did not run to their end either." if on_base else ""
        return self._result(
            "failed" if blamed else "error",
            trouble + remark + _output(finished),
            summary="no complete run",
            prerequisite=True,
        )

    def not_compared(self, trouble: str, finished: Finished) -> Result:
        message = f"Base has no complete run, so a test that head lost would not show. {trouble}"
        found = self._result("warned", message + _output(finished), summary="not compared")
        failure = Failure(kind="no-base-tests")
        return found.but(id=f"{found.id}/(base)", detail=[self.name, "(base)"], failure=failure)

    def waits_for_gpu(self) -> Result:
        return self.step.needs_gpu(f"the tests {self.name}")

    def left_out(self) -> Result:
        return self.step.result("skipped", None, "Not run.")

    @cached_property
    def step(self) -> Step:
        return Step(suite="tests", name=self.name)

    def _result(
        self, status: Status, message: str, case: Case | None = None, **more: Any
    ) -> Result:
        ran: Evidence = "executed" if self.gpu else "cpu"
        started = case.outcome != "error" if case else status == "passed"
        evidence = ran if started and status != "skipped" else None
        keys = [] if status in ("passed", "skipped") else ["tests", self.name]
        more = {"role": "test", "config_keys": keys} | more
        return self.step.result(status, evidence, message, *(case.name if case else ()), **more)


def _title(case: Case) -> str:
    return ".".join(case.name)


def _idle(case: Case) -> str:
    return "is skipped" if case.outcome == "skipped" else "is marked as expected to fail"


def _at(place: Location | None) -> str:
    return f" at {place.path}:{place.line}" if place else ""


def _with_reason(opening: str, case: Case) -> str:
    return f"{opening}: {case.reason}" if case.reason else f"{opening}."


def _quote(case: Case) -> str:
    lines = [line for line in case.text.splitlines() if line.strip()]
    tail = "\n".join(lines[-_QUOTED_LINES:])[-_QUOTED_CHARACTERS:]
    return f"\n{tail}" if tail and tail != case.reason else ""


def _output(finished: Finished) -> str:
    return f" Its output ends:\n{finished.tail}" if finished.tail else ""
