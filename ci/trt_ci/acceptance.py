"""Accepts a change's intended differences from base: its interface, outputs, cost and demands."""

from collections.abc import Mapping

from trt_ci.report import Report
from trt_ci.results import AppliedRule, Result

_LONGEST_ID = 1000
"""PostgreSQL cannot index much more."""


def awaiting_acceptance(report: Report) -> list[Result]:
    """Returns the failures that block, and that may be intended."""
    return [result for result in report.results if result.blocks and result.acceptable]


def bindable(report: Report, target: str) -> list[tuple[Result, str]]:
    """Returns the failures that await acceptance, each with a text that identifies the change.

    That is its model's content, its own, or both. What an engine shows depends on the target,
    and so is accepted for that target alone.
    """
    contents = {model.name: model.content for model in report.models}
    found = []
    for result in awaiting_acceptance(report):
        parts = list(filter(None, [contents.get(result.model), result.content]))
        if parts and _storable(result.id, *parts, target):
            on_any_target = result.evidence in ("static", "cpu")
            found.append((result, " ".join(parts if on_any_target else [*parts, target])))
    return found


def accept(report: Report, by: Mapping[str, str]) -> Report:
    """Returns the report with failures accepted. ``by`` gives who accepted each id."""
    accepted = {result.id for result in awaiting_acceptance(report) if result.id in by}

    def settled(result: Result) -> Result:
        if result.id not in accepted or not result.blocks:
            return result
        rule = AppliedRule(reason=f"Accepted by {by[result.id]}.")
        return result.but(status="xfailed", rule=rule, accepted_by=by[result.id])

    return report.but(
        results=[settled(result) for result in report.results],
        suggestions=[s for s in report.suggestions if not (s.fixes and {*s.fixes} <= accepted)],
        rewrites=[each for each in report.rewrites if not {*each.fixes} <= accepted],
    )


def accept_all(report: Report, by: str) -> Report:
    return accept(report, dict.fromkeys((result.id for result in report.results), by))


def _storable(*texts: str) -> bool:
    return all("\0" not in text and len(text.encode()) <= _LONGEST_ID for text in texts)
