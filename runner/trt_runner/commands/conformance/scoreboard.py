"""Sums up a run: cases by kind, coverage by operator, and failures by cause."""

from collections import defaultdict
from collections.abc import Sequence

from trt_ci.report import Report
from trt_ci.results import Record, Result
from trt_runner.suites.conformance.catalog import Case, Schema

Outcome = tuple[Case, Result]


class Tally(Record):
    cases: int
    passed: int
    """As they are."""
    passed_with_constants: int

    @property
    def passed_in_all(self) -> int:
        return self.passed + self.passed_with_constants


class OperatorCoverage(Tally):
    """Of the cases that hold the operator. Attributes and types are those of the passed ones."""

    attributes: dict[str, int]
    """How many values each took."""
    types: list[str]


class OperatorTotals(Record):
    passed: int
    loaded: int
    total: int
    only_with_constants: int
    """Of those that passed."""


class Summary(Record):
    cases: dict[str, Tally]
    operators: OperatorTotals
    coverage: dict[str, OperatorCoverage]
    causes: dict[str, list[str]]
    """The names of the cases that did not pass, with the commonest cause first."""


class Scoreboard(Report):
    conformance: Summary


def summarize(outcomes: Sequence[Outcome], schemas: Sequence[Schema]) -> Summary:
    by_kind: dict[str, list[Outcome]] = {"node": [], "simple": [], "light": []}
    by_operator: dict[str, list[Outcome]] = defaultdict(list)
    causes: dict[str, list[str]] = defaultdict(list)
    for case, result in outcomes:
        by_kind[case.kind].append((case, result))
        for operator in case.uses:
            by_operator[operator].append((case, result))
        if result.status != "passed":
            causes[result.summary].append(case.name)
    defined = {schema.operator: schema.attributes for schema in schemas}
    coverage = {
        operator: _coverage(operator, defined.get(operator, []), by_operator[operator])
        for operator in sorted(by_operator)
    }
    passed = [covered for covered in coverage.values() if covered.passed_in_all]
    return Summary(
        cases={kind: _tally(found) for kind, found in by_kind.items()},
        operators=OperatorTotals(
            passed=len(passed),
            loaded=len(coverage),
            total=len(schemas),
            only_with_constants=sum(not covered.passed for covered in passed),
        ),
        coverage=coverage,
        causes=dict(sorted(causes.items(), key=lambda cause: -len(cause[1]))),
    )


def _tally(outcomes: Sequence[Outcome]) -> Tally:
    passes = [bool(result.constant_operands) for _, result in outcomes if result.status == "passed"]
    return Tally(
        cases=len(outcomes), passed=passes.count(False), passed_with_constants=passes.count(True)
    )


def _coverage(operator: str, defined: list[str], outcomes: Sequence[Outcome]) -> OperatorCoverage:
    uses = [case.uses[operator] for case, result in outcomes if result.status == "passed"]
    names = sorted({*defined, *(name for use in uses for name in use.attributes)})
    return OperatorCoverage(
        **_tally(outcomes).model_dump(),
        attributes={
            name: len({value for use in uses for value in use.attributes.get(name, [])})
            for name in names
        },
        types=sorted({name for use in uses for name in use.types}),
    )
