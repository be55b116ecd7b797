"""The verdict and the next step. Names stand between backticks, as they do in messages."""

from collections.abc import Iterable, Sequence

from trt_ci.report import Report
from trt_ci.results import Result
from trt_ci.summary.evidence import basis
from trt_ci.summary.findings import Check, Kind, check_title
from trt_ci.summary.offers import Offer
from trt_ci.summary.selection import compared
from trt_ci.summary.standing import WARNING
from trt_ci.wording import count, listing


def quoted(names: Iterable[str], most: int = 3) -> str:
    """Returns a list of the distinct names, each marked as code."""
    return listing([f"`{name}`" for name in dict.fromkeys(names)], most)


def verdict(report: Report, checks: Sequence[Check]) -> str:
    """Returns one line, such as "2 regressions in `encoder`"."""
    if report.outcome == "invalid_config":
        return "the config is invalid"
    if blocking := _of(checks, Kind.FAILURE):
        if all(result.asks_less for result in blocking):
            return f"checks less than base in {count(len(blocking), 'place')}"
        noun = "regression" if compared(report) else "failure"
        return count(len(blocking), noun) + _place(blocking)
    if errors := _of(checks, Kind.ERROR):
        return f"{count(len(errors), 'check')} could not be done{_place(errors)}"
    if not checks:
        return "no models to check"
    opening = "no regression" if compared(report) else "passed"
    return f"{opening}{reservations(checks)} ({basis(report.results, report.environment)})"


def reservations(checks: Sequence[Check]) -> str:
    """Returns what sets a pass apart from a clean one, such as ", but 1 change to review"."""
    known = {check.result.id for check in checks if check.result.status == "failed"}
    accepted = {result.id for result in _of(checks, Kind.ACCEPTED)}
    to_review = {result.id for result in _to_review(checks)}
    parts = [f"{count(len(known), 'failure')} as on base"] if known else []
    parts += [count(len(accepted), "accepted change")] if accepted else []
    parts += [f"{count(len(to_review), 'change')} to review"] if to_review else []
    return f", but {listing(parts)}" if parts else ""


def next_step(report: Report, checks: Sequence[Check], fixes: Sequence[Offer]) -> str:
    """Returns what the author should do, or nothing."""
    blocking = _of(checks, Kind.FAILURE)
    fixed = {id for offer in fixes for id in offer.fixes}
    if report.outcome == "passed":
        if _to_review(checks):
            return "have a reviewer confirm that what changed is intended."
        warnings = _of(checks, Kind.WARNING)
        return f"read the {'warnings' if warnings[1:] else 'warning'}." if warnings else ""
    if report.outcome == "incomplete":
        return "remove the cause of the error, then run the check again."
    if report.outcome == "invalid_config":
        return "correct the config" + (", or apply the verified fix." if fixed else ".")
    faults = sum(not result.asks_less for result in blocking)
    steps = [f"fix the {faults:,} failures" if faults > 1 else "fix the failure"] if faults else []
    if lowered := [result.id for result in blocking if result.asks_less]:
        steps.append(f"restore what base checks ({quoted(lowered)})")
    step, repaired = ", and ".join(steps), sum(result.id in fixed for result in blocking)
    if repaired == len(blocking):
        # Any other fix gives something up, so the author's own comes first.
        if all(offer.is_repair for offer in fixes):
            return f"apply the verified {'repairs' if fixes[1:] else 'repair'}."
        return f"{step}, or apply the verified {'fixes' if fixes[1:] else 'fix'}."
    has = "has" if repaired == 1 else "have"
    return f"{step}. {repaired:,} of them {has} a verified fix." if repaired else f"{step}."


def to_accept(checks: Sequence[Check]) -> str:
    """Returns the words for the failures that may be intended, or nothing if there are none."""
    blocking = _of(checks, Kind.FAILURE)
    waiting = [result for result in blocking if result.acceptable]
    if len(waiting) in (0, len(blocking)):
        return "the change" if waiting else ""
    what = dict.fromkeys(check_title(result).partition(",")[0] for result in waiting)
    return f"the {listing(list(what), 3)} change{_place(waiting)}"


def _of(checks: Sequence[Check], kind: Kind) -> list[Result]:
    return [check.result for check in checks if check.kind is kind]


def _to_review(checks: Sequence[Check]) -> list[Result]:
    return [c.result for c in checks if c.kind is Kind.CHANGE and c.standing == WARNING]


def _place(results: Sequence[Result]) -> str:
    models = list(dict.fromkeys(result.model for result in results))
    if "" not in models:
        return f" in {count(len(models), 'model') if len(models) > 2 else quoted(models)}"
    suites = list(dict.fromkeys(result.suite for result in results))
    return f" in {listing(suites, 2)}" if all(r.role in ("case", "test") for r in results) else ""
