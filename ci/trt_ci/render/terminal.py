"""Lays out a summary for a terminal or a log, so that the verdict and its findings end it."""

from collections.abc import Iterator
from textwrap import indent

from trt_ci.diffs import as_patch
from trt_ci.render.escape import visible, visible_lines
from trt_ci.report import Report
from trt_ci.summary.findings import Check
from trt_ci.summary.models import ModelOutcome
from trt_ci.summary.offers import Offer
from trt_ci.summary.standing import AS_ON_BASE, REGRESSION, WARNING
from trt_ci.summary.summary import Summary, summarize
from trt_ci.wording import NOT_REQUIRED


def render_text(report: Report) -> str:
    summary = summarize(report)
    against = [f"against {report.base[:7]}"] if report.base else []
    closing = [
        summary.next_step and f"Next: {summary.next_step}",
        "; ".join([*summary.provenance, *against]),
        f"{summary.product}: {summary.title}",
    ]
    paragraphs = [
        "\n".join(_others(summary)),
        *(text for model in summary.models for text in _changes(model)),
        *map(_explained, summary.findings),
        *map(_suggested, summary.offers),
        _saved(report),
        "\n".join(f"{each.text} {each.link or ''}".rstrip() for each in summary.remarks),
        "\n".join(map(visible, filter(None, closing))),
    ]
    return visible_lines("\n\n".join(filter(None, paragraphs))) + "\n"


def _others(summary: Summary) -> Iterator[str]:
    """Yields the checks that need no attention. The remarks have those that did not run."""
    for row in summary.other_rows:
        check, result = row.first, row.first.result
        status = "removed" if result.change == "removed" else result.status
        outcome = check.message if check.standing == WARNING else row.outcome
        evidence = f" ({check.evidence})" if check.evidence else ""
        is_not_required = status == "skipped" and result.summary.startswith(NOT_REQUIRED)
        if status != "not_run" and not is_not_required:
            yield visible(f"{status:8}{row.name}: {outcome}{evidence}")


def _explained(check: Check) -> str:
    result = check.result
    status = "failed" if check.standing in (REGRESSION, AS_ON_BASE) else check.standing.word
    change = result.change if result.change in ("regressed", "fixed") else ""
    facts = [change, "as on base" * (result.change == "unchanged"), check.evidence]
    lines = [check.message, check.rule]
    if check.on_base and check.on_base != result.brief:
        lines.append(f"On base: {check.on_base}")
    if reproducer := result.reproducer:
        lines.append(
            f"To see it alone, save {reproducer.file_name} with `--reproducers .` "
            f"and run: {reproducer.command}"
        )
    remark = f" ({', '.join(filter(None, facts))})" if any(facts) else ""
    return _block(f"{status.upper()} {result.id}{remark}", lines)


def _changes(model: ModelOutcome) -> Iterator[str]:
    name = model.name or "the repository"
    if model.changes:
        lines = [
            f"To review, {c.result.id}: {c.message}" if c.standing == WARNING else c.message
            for c in model.changes
        ]
        yield _block(f"What changed in {name}:", lines)
    if table := model.scores:
        rows = [list(map(visible, row)) for row in (["", *table.headers[1:]], *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        yield _block(f"Scores of {name}:", lines)


def _saved(report: Report) -> str:
    lines = [visible(line) for model in report.models for line in model.trtexec.values()]
    heading = f"Saved in {report.saved_in}. There, trtexec.sh builds the engines with:"
    return _block(heading, lines) if report.saved_in and lines else ""


def _suggested(offer: Offer) -> str:
    hint = " (--fix applies it)" if offer.verified else ""
    lines = [line for edit in offer.edits for line in as_patch(edit).split("\n")[3:-1]]
    heading = f"SUGGESTED {', '.join(offer.places)} {offer.title}{hint}"
    return _block(heading, [offer.cost, offer.trial, *lines, offer.command])


def _block(heading: str, lines: list[str]) -> str:
    body = visible_lines("\n".join(filter(None, lines)))
    return f"{visible(heading)}\n{indent(body, '    ')}"
