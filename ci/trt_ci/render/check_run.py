"""The output of one target's check run, within GitHub's limits."""

from dataclasses import dataclass, replace
from typing import Literal

from trt_ci.render import escape, markdown
from trt_ci.render.fitting import fit
from trt_ci.report import Report
from trt_ci.summary.findings import Kind
from trt_ci.summary.standing import WARNING
from trt_ci.summary.summary import BY_COMMAND, summarize

_TEXT_BYTES = 65_535
_TITLE_CHARACTERS = 255
# GitHub takes 64 KB, and a character may need four bytes.
_MESSAGE_CHARACTERS = 16_000
# As many as one request takes. Each further request adds to them, so a retry would double some.
_MOST_ANNOTATIONS = 50
_ANNOTATED = (Kind.FAILURE, Kind.ERROR, Kind.WARNING, Kind.CHANGE)


@dataclass(frozen=True)
class Annotation:
    """The fields have the names that GitHub's API gives them. None of them is Markdown."""

    path: str
    start_line: int
    end_line: int
    annotation_level: Literal["failure", "warning"]
    title: str
    message: str


@dataclass(frozen=True)
class CheckOutput:
    title: str
    summary: str
    text: str
    annotations: list[Annotation]


def render_check(report: Report, *, url: str | None) -> CheckOutput:
    summary = summarize(report, BY_COMMAND)
    footer = [markdown.commits(report.head, None, report.base), *markdown.provenance(summary, url)]
    opening = [
        markdown.next_step(summary),
        markdown.fixes(summary, url),
        *markdown.overview(summary, url),
        " · ".join(filter(None, footer)),
    ]
    folds = (
        markdown.details(summary, url),
        markdown.patches(summary.offers, url),
        markdown.other_checks(summary, url),
        markdown.reproduce([summary], url),
    )
    text = [replace(fold, folded=False, lead=f"#### {fold.lead or 'Repair'}") for fold in folds]
    title = escape.visible(summary.title)
    return CheckOutput(
        title=escape.clip(title[0].upper() + title[1:], _TITLE_CHARACTERS),
        summary=fit(opening, _TEXT_BYTES, url),
        text=fit(text, _TEXT_BYTES, url),
        annotations=annotations(report),
    )


def annotations(report: Report) -> list[Annotation]:
    """Returns one for each failure, error and warning that base lacks, the worst first."""
    found = [
        Annotation(
            path=result.location.path,
            start_line=result.location.line,
            end_line=result.location.line,
            annotation_level="warning" if result.status == "warned" else "failure",
            title=escape.clip(escape.visible(result.id), _TITLE_CHARACTERS),
            message=escape.clip(
                escape.visible_lines(check.message) or result.status,
                _MESSAGE_CHARACTERS,
            ),
        )
        for check in summarize(report).checks
        if check.kind in _ANNOTATED and check.standing <= WARNING
        if (result := check.result) and result.location
    ]
    return found[:_MOST_ANNOTATIONS]
