"""What the report page says first: the verdict, a line for each model, and what needs attention."""

from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.render import wording
from trt_ci.render.digest import digest, grouped
from trt_ci.render.origin import Origin
from trt_ci.render.standing import IN_PART, PASSED, WARNING, Standing, is_failing, standing, worst
from trt_ci.results import Report, Result, Suggestion
from trt_ci.vocabulary import SUITES
from trt_ci.wording import count, listing

_MOST_CARDS = 12
_MOST_BRIEFS = 2
_TONES = {"passed": "good", "failed": "bad", "invalid_config": "bad", "incomplete": "bad"}


@dataclass(frozen=True)
class Headline:
    text: str
    tone: str


@dataclass(frozen=True)
class ModelLine:
    name: str
    """Empty for the results about the whole repository."""
    standing: Standing
    findings: list[Result]
    """The worst few."""
    remark: str


@dataclass(frozen=True)
class Offer:
    suggestion: Suggestion
    models: list[str]


def headline(report: Report, problem: str | None, *, partial: bool = False) -> Headline:
    """Green only where the check is, and where that check is a whole one."""
    verdict, tone = wording.verdict(report), _TONES[report.outcome]
    if problem and tone == "good":
        on_gpu = report.executed and report.environment.gpu
        verdict = "the check did not pass" if on_gpu else "nothing was executed on a GPU"
        tone = "bad"
    if partial:
        return Headline(f"partial run, {verdict}", "info" if tone == "good" else tone)
    return Headline(verdict, tone)


def left_out(origin: Origin) -> str:
    """What a partial run says nothing about."""
    others = [suite for suite in SUITES if origin.suites and suite not in origin.suites]
    parts = [f"the suites {listing(others, len(others))}"] if others else []
    parts += [f"every model but {listing(origin.models)}"] if origin.models else []
    return "; ".join(parts) or "nothing"


def model_lines(report: Report, origin: Origin) -> list[ModelLine]:
    """The worst first."""
    by_model = grouped(report.results, lambda result: result.model)
    names = dict.fromkeys([*(model.name for model in report.models), *by_model])
    lines = [_line(report, origin, name, by_model.get(name, [])) for name in names]
    return sorted(lines, key=lambda line: line.standing)


def cards(report: Report) -> tuple[list[Result], dict[str, int]]:
    """The results that need attention, and for each model how many more there are."""
    shelves = digest(report)
    found = [*shelves.problems, *shelves.warnings, *shelves.known_failures]
    by_model = grouped(found, lambda result: result.model)
    shown = [result for results in by_model.values() for result in results[:_MOST_CARDS]]
    more = {model: len(results[_MOST_CARDS:]) for model, results in by_model.items()}
    return sorted(shown, key=standing), {model: n for model, n in more.items() if n}


def offers(report: Report) -> list[Offer]:
    """Each suggestion with the models that it fixes. A formatter's has none."""
    model_of = {result.id: result.model for result in report.results}
    return [
        Offer(each, list(dict.fromkeys(model_of[id] for id in each.fixes if id in model_of)))
        for each in report.suggestions
    ]


def _line(report: Report, origin: Origin, name: str, results: Sequence[Result]) -> ModelLine:
    failing = sorted(filter(is_failing, results), key=_urgency)
    mark = standing(failing[0]) if failing else worst(results)
    remarks = []
    if any(model.name == name and not model.changed for model in report.models):
        remarks.append("not changed")
    if more := failing[_MOST_BRIEFS:]:
        remarks.append(count(len(more), "more finding"))
    if mark == PASSED:
        remarks.append(wording.basis(report.but(results=list(results))))
    if mark == PASSED and (origin.problem or origin.partial):
        mark = IN_PART
    if results and all(result.change == "removed" for result in results):
        remarks.append("no longer checked")
    elif not results:
        remarks.append("no check was run")
    return ModelLine(name, mark, failing[:_MOST_BRIEFS], "; ".join(remarks))


def _urgency(result: Result) -> tuple[bool, Standing]:
    """A warning that base has too must not hide that the model fails."""
    return standing(result) == WARNING and result.change == "unchanged", standing(result)
