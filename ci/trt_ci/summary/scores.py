"""Scores: a model's on its dataset, and each operator's on its conformance cases."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trt_ci.formats import is_program
from trt_ci.report import Report
from trt_ci.results import Result
from trt_ci.summary.evidence import product
from trt_ci.summary.selection import compared
from trt_ci.wording import count, listing, score

_MOST_OPERATORS = 40


@dataclass(frozen=True)
class ScoreTable:
    """Native, the file on the CPU, then each precision."""

    headers: list[str]
    rows: list[list[str]]
    """Base's, if it has scores, and head's. Each starts with its title."""


@dataclass
class OperatorScore:
    cases: int = 0
    passed: int = 0
    gained: int = 0
    lost: int = 0


def score_table(report: Report, model: str, results: Sequence[Result]) -> ScoreTable | None:
    """Returns a model's scores side by side, if it has more than one."""
    columns = dict(_columns(report, [result for result in results if result.change != "removed"]))
    if len(columns) < 2:
        return None
    base, head = zip(*columns.values(), strict=True)
    rows = [["Base", *base], ["This PR" if compared(report) else "Score", *head]]
    return ScoreTable([model, *columns], rows if any(base) else rows[1:])


def operator_scores(results: Sequence[Result]) -> dict[str, OperatorScore]:
    """Returns the cases by operator. A case of a whole model stands under its own name."""
    scores: defaultdict[str, OperatorScore] = defaultdict(OperatorScore)
    for result in results:
        if result.role == "case" and result.change != "removed":
            each = scores[result.nodes[0].operator if result.nodes else result.detail[-1]]
            each.cases += 1
            each.passed += result.status == "passed"
            each.gained += result.change == "fixed"
            each.lost += result.change == "regressed"
    return dict(sorted(scores.items()))


def case_lines(scores: Mapping[str, OperatorScore]) -> Iterator[str]:
    """Yields how many cases pass, and the operators that lost or gained some."""
    if scores:
        passed = sum(each.passed for each in scores.values())
        cases = sum(each.cases for each in scores.values())
        yield f"Conformance: {passed:,} of {count(cases, 'case')} pass."
    for title, moves in (
        ("lost", {name: each.lost for name, each in scores.items()}),
        ("gained", {name: each.gained for name, each in scores.items()}),
    ):
        if names := [f"{name} ({count(n, 'case')})" for name, n in moves.items() if n]:
            yield f"Operators {title}: {listing(names, _MOST_OPERATORS)}."


def _columns(report: Report, results: Sequence[Result]) -> Iterator[tuple[str, tuple[str, str]]]:
    for result in results:
        if "native_score" in result.metrics:
            yield "Native", _cells(result, "native_score")
    scored = [result for result in results if "score" in result.metrics]
    if first := next((result for result in scored if "reference_score" in result.metrics), None):
        paths = (model.path for model in report.models if model.name == first.model)
        form = "Program" if any(map(is_program, paths)) else "ONNX"
        yield f"{form} on the CPU", _cells(first, "reference_score")
    for result in scored:
        precision = (result.precision or "").upper()
        if result.estimate:
            yield f"{precision}, CPU estimate", _cells(result, "score")
        elif result.evidence == "executed" or report.environment.backend == "ort-cpu":
            yield f"{product([report.environment])} {precision}", _cells(result, "score")


def _cells(result: Result, metric: str) -> tuple[str, str]:
    """Returns base's score and head's, worded as the result's own, such as "top-1 96.5%"."""
    name, _, shown = result.summary.partition(", ")[0].rpartition(" ")

    def cell(metrics: Mapping[str, float]) -> str:
        if metric not in metrics:
            return ""
        return f"{name} {score(metrics[metric], is_share=shown.endswith('%'))}".strip()

    return cell(result.base.metrics if result.base else {}), cell(result.metrics)
