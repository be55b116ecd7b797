"""The one summary of a report, which the comment, the check run, the page and the terminal show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trt_ci.report import Report
from trt_ci.results import Result
from trt_ci.summary.evidence import basis, evidence, machine, product
from trt_ci.summary.findings import Check, Kind, kind_of
from trt_ci.summary.models import ModelOutcome, model_outcomes
from trt_ci.summary.offers import Offer, offers
from trt_ci.summary.scores import OperatorScore, case_lines, operator_scores
from trt_ci.summary.selection import grouped, is_probe, unbuilt_models
from trt_ci.summary.standing import BY_STATUS
from trt_ci.summary.verdict import next_step, quoted, to_accept, verdict
from trt_ci.wording import count

_FIRST_FEW = 2
BY_COMMAND = "someone with write permission can comment `/run-trt accept`"
BY_OPTION = "run with `--accept`"
BY_OPTION_OR_LABEL = f"{BY_OPTION}, or add the label that the Action's `accept-label` names"


@dataclass(frozen=True)
class Remark:
    """A sentence about what did not run or does not count, or about the run as a whole."""

    text: str
    is_news: bool = True
    """False if a finding implies it, or base had it too. A short format then folds it."""
    link: str | None = None
    results: Sequence[Result] = ()
    """Those that it names."""


@dataclass(frozen=True)
class OtherRow:
    """A check that needs no attention, or several alike, such as the shapes that work."""

    name: str
    outcome: str
    first: Check


@dataclass(frozen=True)
class Summary:
    """Its texts are not escaped or clipped. Backticks in them mark code."""

    report: Report
    product: str
    verdict: str
    basis: str
    next_step: str
    offers: list[Offer]
    checks: list[Check]
    """One for each result, the most important first."""
    models: list[ModelOutcome]
    operators: dict[str, OperatorScore]
    remarks: list[Remark]
    provenance: list[str]
    """What ran the check, and what it took from the cache."""

    @property
    def title(self) -> str:
        """Returns the verdict for a place that cannot mark code."""
        return self.verdict.replace("`", "")

    @property
    def fixes(self) -> list[Offer]:
        return [offer for offer in self.offers if offer.is_fix]

    @property
    def findings(self) -> list[Check]:
        """Returns the findings by kind. Many of one model do not push out another's first few."""
        ranked = [
            (check.kind.value, place >= _FIRST_FEW, check)
            for model in self.models
            for place, check in enumerate(model.findings)
        ]
        return [check for *_, check in sorted(ranked, key=lambda each: each[:2])]

    @property
    def others(self) -> list[Check]:
        return [check for check in self.checks if check.kind is Kind.OTHER]

    @property
    def other_rows(self) -> list[OtherRow]:
        return [_other_row(alike) for alike in grouped(self.others, _row_key).values()]

    def models_fixed_by(self, offer: Offer) -> list[str]:
        return list(dict.fromkeys(r.model for r in self.report.results if r.id in offer.fixes))


def summarize(report: Report, accepting: str = BY_OPTION) -> Summary:
    """Returns the report's summary. ``accepting`` says how its reader accepts a change."""
    environment, unbuilt = report.environment, unbuilt_models(report.results)
    checks = [
        Check(result, kind_of(result), evidence(result, environment, builds=builds))
        for result in report.results
        for builds in [result.model not in unbuilt]
    ]
    checks.sort(key=lambda check: check.kind.value)
    offered, operators = (
        offers(report.suggestions, report.rewrites),
        operator_scores(report.results),
    )
    step = next_step(report, checks, [offer for offer in offered if offer.is_fix])
    if intended := to_accept(checks):
        step += f" To accept {intended} as intended, {accepting}."
    if report.searching:
        step = f"{step} A search for a repair is under way.".lstrip()
    reused = sum(result.reused for result in report.results)
    return Summary(
        report=report,
        product=product([environment]),
        verdict=verdict(report, checks),
        basis=basis(report.results, environment),
        next_step=step,
        offers=offered,
        checks=checks,
        models=model_outcomes(report, checks),
        operators=operators,
        remarks=[*map(Remark, case_lines(operators)), *_notes(report), *_not_run(report, checks)],
        provenance=[machine(environment), *[f"{count(reused, 'result')} reused"] * bool(reused)],
    )


def _notes(report: Report) -> Iterator[Remark]:
    yield from (Remark(f"Note: {note.message}") for note in report.notes)
    ruled = (result for result in report.results if result.rule and not result.accepted_by)
    for (rule, status), results in grouped(ruled, lambda r: (r.rule, r.status)).items():
        assert rule is not None
        names = quoted((result.id for result in results), 2)
        is_news = any(result.change != "unchanged" for result in results)
        yield Remark(
            f"{names}, {BY_STATUS[status].word}: {rule.reason}", is_news, rule.link, results
        )


def _not_run(report: Report, checks: Sequence[Check]) -> Iterator[Remark]:
    others = [check.result for check in checks if check.kind is Kind.OTHER]
    not_run = grouped((r for r in others if r.status == "not_run"), lambda r: r.needs_gpu)
    if work := dict.fromkeys(result.summary or result.suite for result in not_run.get(True, [])):
        yield Remark(f"Not run, no GPU available: {', '.join(work)}.")
    stopped = {result.model for result in report.results if _stops_others(result)}
    for reason, results in grouped(not_run.get(False, []), lambda r: r.message).items():
        names = quoted((result.id for result in results), 2)
        is_news = any(r.model not in stopped or r.detail == ["precisions"] for r in results)
        text = f"{names} did not run: {reason.removeprefix('Not run: ')}"
        yield Remark(text, is_news, results=results)
    if removed := list(filter(_is_removed, report.results)):
        yield Remark(f"No longer checked: {quoted(r.id for r in removed)}.", results=removed)


def _stops_others(result: Result) -> bool:
    """Returns whether it explains why further checks of its model did not run."""
    gives_no_engine = result.prerequisite or result.evidence == "built"
    return result.status == "error" or (result.status == "failed" and gives_no_engine)


def _is_removed(result: Result) -> bool:
    return result.change == "removed" and result.status == "skipped"


def _row_key(check: Check) -> object:
    result = check.result
    is_alike = is_probe(result) or _is_removed(result) or result.role == "case"
    return (result.group, result.status, check.evidence) if is_alike else result.id


def _other_row(alike: Sequence[Check]) -> OtherRow:
    first = alike[0]
    result = first.result
    if len(alike) > 1:
        what = "checks removed" if _is_removed(result) else "cases"
        what = "shapes work" if is_probe(result) else what
        return OtherRow(f"{result.parent_id}/*", f"{len(alike):,} {what}", first)
    return OtherRow(result.id, "needs a GPU" if result.needs_gpu else result.brief, first)
