"""What a change did to each model, in at most three lines."""

from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.report import Report
from trt_ci.results import Result
from trt_ci.summary.evidence import basis
from trt_ci.summary.findings import Check, Kind
from trt_ci.summary.scores import ScoreTable, score_table
from trt_ci.summary.selection import compared, grouped
from trt_ci.summary.standing import PASSED, WARNING, Standing, standing, worst
from trt_ci.vocabulary import SuiteName

_MOST_LINES = 3
_LINE_LENGTH = 100
_TOPICS: dict[SuiteName, str] = {
    "drift": "outputs",
    "accuracy": "outputs",
    "contract": "graph",
    "coverage": "engine",
}
_FIRST_TOPICS = ("outputs", "graph", "engine", "cost")


@dataclass(frozen=True)
class ChangeLine:
    """All that changed in one respect, such as "cost: FLOPs +50%"."""

    text: str
    needs_review: bool = False


@dataclass(frozen=True)
class ModelOutcome:
    name: str
    """Empty for the results about the whole repository."""
    standing: Standing
    findings: list[Check]
    changes: list[Check]
    change_lines: list[ChangeLine]
    """``changes`` in short."""
    scores: ScoreTable | None
    remark: str
    """What a pass rests on, or why there is nothing to say."""


def model_outcomes(report: Report, checks: Sequence[Check]) -> list[ModelOutcome]:
    """Returns an outcome for each model, the worst first. ``checks`` are sorted by their kind."""
    by_model = grouped(checks, lambda check: check.result.model)
    names = dict.fromkeys([*(model.name for model in report.models), *by_model])
    outcomes = [_outcome(report, name, by_model.get(name, [])) for name in names]
    return sorted(outcomes, key=lambda outcome: outcome.standing)


def _outcome(report: Report, name: str, checks: Sequence[Check]) -> ModelOutcome:
    results = [check.result for check in checks]
    # A warning that base has too is no news, and must not hide that the model fails.
    mark = worst(r for r in results if (standing(r), r.change) != (WARNING, "unchanged"))
    changed = not any(model.name == name and not model.changed for model in report.models)
    changes = sorted((check for check in checks if check.kind is Kind.CHANGE), key=_place)
    # Beside a failure, "outputs identical" would read as if the model were fine.
    fails = any(result.blocks for result in results)
    lines = _change_lines([check for check in changes if not (fails and _is_reassuring(check))])
    if name and results and compared(report) and all(map(_is_new, results)):
        lines = [ChangeLine("new model")]
    remarks = [] if changed else ["not changed"]
    if not results:
        remarks.append("no check was run")
    elif all(result.change == "removed" for result in results):
        remarks.append("no longer checked")
    elif mark == PASSED:
        remarks.append(basis(results, report.environment))
    findings = [check for check in checks if check.is_finding]
    scores = score_table(report, name, results) if changed else None
    return ModelOutcome(name, mark, findings, changes, lines, scores, "; ".join(remarks))


def _is_new(result: Result) -> bool:
    is_compared = result.base or result.acceptable or result.role == "difference"
    return result.change in ("new", "regressed") and not is_compared


def _is_reassuring(check: Check) -> bool:
    return (_topic(check), check.result.role, check.standing) == ("outputs", "difference", PASSED)


def _topic(check: Check) -> str:
    result = check.result
    return "graph" if result.graph_changes else _TOPICS.get(result.suite, result.suite)


def _place(check: Check) -> tuple[int, Standing, bool]:
    rank = (*_FIRST_TOPICS, _topic(check)).index(_topic(check))
    return rank, check.standing, not check.result.graph_changes


def _change_lines(changes: Sequence[Check]) -> list[ChangeLine]:
    lines = [
        ChangeLine(_line(topic, checks), any(check.standing == WARNING for check in checks))
        for topic, checks in grouped(changes, _topic).items()
    ]
    while len(lines) > _MOST_LINES:
        last, before = lines.pop(), lines.pop()
        text = f"{before.text} · {last.text}"
        lines.append(ChangeLine(text, before.needs_review or last.needs_review))
    return lines


def _line(topic: str, checks: Sequence[Check]) -> str:
    """Returns as many whole parts as fit a line, and the number of the others."""
    text, *parts = dict.fromkeys(part for check in checks for part in _brief(check).split("; "))
    text = text if text.lower().startswith(topic) else f"{topic}: {text}"
    while parts and len(text) + len(parts[0]) < _LINE_LENGTH:
        text += f"; {parts.pop(0)}"
    return f"{text}; {len(parts):,} more" if parts else text


def _brief(check: Check) -> str:
    result = check.result
    if result.graph_changes:
        return "; ".join(check.graph_changes)
    if result.role == "difference":
        return result.brief if result.model else result.message
    how = ", ".join(filter(None, [(result.precision or "").upper(), check.evidence]))
    return f"{check.headline} ({how})"
