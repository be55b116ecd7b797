"""How a result is marked: with a word, a color and a sign, never by color alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from trt_ci.results import Result
from trt_ci.vocabulary import Status


@dataclass(frozen=True, order=True)
class Standing:
    """The worse of two is the smaller."""

    rank: int
    word: str
    tone: str
    """A class of the stylesheet."""
    sign: str
    emoji: str


REGRESSION = Standing(0, "regression", "bad", "✕", "❌")
FAILED = Standing(1, "failed", "bad", "✕", "❌")
ERROR = Standing(2, "error", "bad", "?", "❗")
WARNING = Standing(3, "warning", "warning", "!", "⚠️")
AS_ON_BASE = Standing(4, "fails on base too", "known", "✕", "🔸")
EXPECTED = Standing(5, "expected failure", "known", "≈", "☑️")
ACCEPTED = Standing(5, "accepted", "known", "≈", "☑️")
PASSED = Standing(6, "passed", "good", "✓", "✅")
IN_PART = Standing(6, "passed in part", "quiet", "✓", "✅")
SKIPPED = Standing(7, "skipped", "quiet", "–", "➖")
NOT_RUN = Standing(8, "not run", "quiet", "–", "➖")

BY_STATUS: dict[Status, Standing] = {
    "failed": FAILED,
    "error": ERROR,
    "warned": WARNING,
    "xfailed": EXPECTED,
    "passed": PASSED,
    "skipped": SKIPPED,
    "not_run": NOT_RUN,
}


def standing(result: Result) -> Standing:
    if result.accepted_by:
        return ACCEPTED
    if result.status == "failed" and result.change == "regressed":
        return REGRESSION
    if result.status == "failed" and not result.blocks:
        return AS_ON_BASE
    return BY_STATUS[result.status]


def worst(results: Iterable[Result]) -> Standing:
    return min(map(standing, results), default=NOT_RUN)


def is_failing(result: Result) -> bool:
    """Returns whether something is wrong, whether or not that blocks."""
    return standing(result) < PASSED
