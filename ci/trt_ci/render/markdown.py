"""Lays out a summary as the Markdown of the comment, the check run and the review."""

from collections.abc import Iterator, Sequence

from trt_ci.diffs import as_patch
from trt_ci.render import commands, escape
from trt_ci.render.fitting import Block, Section, Weight
from trt_ci.results import Suggestion
from trt_ci.summary.findings import Check
from trt_ci.summary.models import ChangeLine
from trt_ci.summary.offers import Offer, offers
from trt_ci.summary.selection import compared, grouped
from trt_ci.summary.standing import WARNING
from trt_ci.summary.summary import Remark, Summary
from trt_ci.summary.verdict import quoted
from trt_ci.wording import count, listing

_MESSAGE_LENGTH = 4000
_LINE_LENGTH = 240
_MOST_LINES = 12
_SENTENCE_LENGTH = 1000


def next_step(summary: Summary) -> str:
    return summary.next_step and f"**Next:** {line(summary.next_step, _SENTENCE_LENGTH)}"


def fixes(summary: Summary, url: str | None) -> Section:
    def item(offer: Offer) -> str:
        models = quoted(filter(None, summary.models_fixed_by(offer)))
        where = f"{models and f' for {models}'} in {quoted(offer.places)}"
        # Another marker than that of the findings, which would otherwise join this list.
        return "* 🔧 " + line(f"Verified {offer.noun}{where}: {offer.title}", 400)

    return Section(Weight.ADVICE, list(map(item, summary.fixes)), most=_MOST_LINES, url=url)


def overview(summary: Summary, url: str | None) -> list[Block]:
    """Returns all that is seen without a click: findings, changes, and what did not run."""
    news = [_remark(remark) for remark in summary.remarks if remark.is_news]
    findings = list(map(_finding, summary.findings))
    return [
        Section(Weight.PROBLEM, findings, most=_MOST_LINES, url=url),
        _changes(summary, url),
        Section(Weight.PROBLEM, news, "  \n".join, most=2 * _MOST_LINES, url=url),
    ]


def details(summary: Summary, url: str | None) -> Section:
    """Returns the whole message of each finding and change, and the scores."""
    changes = [check for model in summary.models for check in model.changes]
    tables = (model.scores for model in summary.models if model.scores)
    items = [
        *map(_explained, (*summary.findings, *changes)),
        *(_table([table.headers, *table.rows]) for table in tables),
        *(_remark(remark) for remark in summary.remarks if not remark.is_news),
    ]
    lead = "Causes and what to do" if summary.findings else "Details"
    return Section(Weight.ROW, items, "\n\n".join, lead, folded=True, url=url)


def other_checks(summary: Summary, url: str | None) -> Section:
    headers = ["", "Check", "Base", "This PR", "Evidence"]
    if not (has_base := compared(summary.report)):
        headers[2:4] = ["Result"]
    rows = []
    for row in summary.other_rows:
        check, result = row.first, row.first.result
        base = [check.on_base if row.name == result.id else ""] if has_base else []
        evidence = ", ".join(filter(None, [check.evidence, "reused" * result.reused]))
        rows.append([check.standing.emoji, f"`{row.name}`", *base, row.outcome, evidence])
    tallies = grouped(sorted(check.standing for check in summary.others), lambda mark: mark.word)
    counts = ", ".join(f"{word}: {len(marks):,}" for word, marks in tallies.items())
    lead = f"{count(len(summary.others), 'other check')} ({counts})"
    return Section(
        Weight.DETAIL, rows, lambda shown: _table([headers, *shown]), lead, folded=True, url=url
    )


def patches(offers: Sequence[Offer], url: str | None) -> Section:
    """Returns each offer's diff or command. A lone repair is shown without a click."""

    def item(offer: Offer) -> str:
        diff = "".join(map(as_patch, offer.edits)).removesuffix("\n")
        block = escape.fenced(escape.visible_lines(diff or offer.command), "diff" if diff else "sh")
        return block if is_lone else f"{_explanation(offer)}\n\n{block}"

    is_lone = len(offers) == 1 and offers[0].is_repair
    items = list(map(item, offers))
    if is_lone:
        items[0] += "\n\n" + line(f"{offers[0].trial} {offers[0].cost}", _SENTENCE_LENGTH)
    lead = "" if is_lone else f"{count(len(items), 'change')} to copy"
    return Section(Weight.ADVICE, items, "\n\n".join, lead, not is_lone, most=20, url=url)


def reproduce(summaries: Sequence[Summary], url: str | None) -> Section:
    """Returns the commands that repeat the check, apply its fixes, and build its engines."""
    reports = [summary.report for summary in summaries]
    files = f"The [full report]({escape.url(url)}) has them, and " if url else ""
    scripts = {
        "": [each for report in reports for each in commands.reproducing(report)],
        "To apply the verified fixes:": [commands.fixing(s.report) for s in summaries if s.fixes],
        f"The smallest models that fail in the same way. {files}"
        "`trtbot check --reproducers .` saves them.": [
            result.reproducer.command for r in reports for result in r.results if result.reproducer
        ],
        "`trtbot check --save DIR` writes these files. Run the lines in `DIR`.": [
            each
            for report in reports
            for model in report.models
            if model.changed or report.saved_in
            for each in model.trtexec.values()
        ],
    }
    items = [
        f"{lead}\n\n{escape.fenced(script, 'sh')}".lstrip()
        for lead, lines in scripts.items()
        if (script := "\n".join(map(escape.visible, dict.fromkeys(lines))))
    ]
    return Section(Weight.BACKGROUND, items, "\n\n".join, "Reproduce locally", folded=True, url=url)


def commits(head: str | None, base_ref: str | None, base: str | None) -> str:
    at = [escape.code(name) for name in (base_ref, base and base[:7]) if name]
    subject = escape.code(head[:7]) if head else "The working tree" if at else ""
    return subject + (" against " + " at ".join(at) if at else "")


def provenance(summary: Summary, url: str | None) -> list[str]:
    link = [f"[full report]({escape.url(url)})"] if url else []
    return [*map(line, summary.provenance), *link]


def line(text: str, length: int = _LINE_LENGTH) -> str:
    return escape.text(escape.clip(text, length))


def paragraph(message: str) -> str:
    """Returns a message with its line breaks, fit to stand in a list item."""
    lines = escape.clip(message, _MESSAGE_LENGTH).split("\n")
    return "  \n  ".join(filter(None, map(escape.text, lines)))


def _name(name: str) -> str:
    return escape.code(escape.clip(name, 200))


def _finding(check: Check) -> str:
    headline = (paragraph if "\n" in check.headline else line)(check.headline)
    remarks = "".join(f" · {line(remark)}" for remark in check.remarks)
    name = _name(check.result.model or check.result.id)
    return f"- {check.standing.emoji} {name}: {headline}{remarks}"


def _explained(check: Check) -> str:
    result, name = check.result, _name(check.result.id)
    if changes := check.graph_changes:
        return "\n".join([f"{check.standing.emoji} {name}:", *(f"- {line(c)}" for c in changes)])
    lines = [escape.clip(check.message, _MESSAGE_LENGTH - 2 * _LINE_LENGTH)]
    lines += [f"On base: {check.on_base}"] if check.on_base not in ("", result.brief) else []
    lines += [check.rule] if result.accepted_by else []
    return f"{check.standing.emoji} {name}: " + paragraph("\n".join(lines))


def _changes(summary: Summary, url: str | None) -> Section:
    """Returns a line for each respect in which one model changed, or for each of several models."""

    def texts(lines: Sequence[ChangeLine]) -> Iterator[str]:
        return (f"{WARNING.emoji} " * each.needs_review + line(each.text) for each in lines)

    changed = [model for model in summary.models if model.change_lines]
    lead = "**What changed**"
    if len(changed) == 1:
        lead += f" in {_name(changed[0].name)}" if changed[0].name else ""
        items = [f"- {text}" for text in texts(changed[0].change_lines)]
    else:
        items = [
            f"- {listing([_name(m.name) if m.name else 'The repository' for m in models])}: {text}"
            for text, models in grouped(
                changed, lambda m: " · ".join(texts(m.change_lines))
            ).items()
        ]
    return Section(Weight.ADVICE, items, lead=lead, most=_MOST_LINES, url=url)


def _remark(remark: Remark) -> str:
    return paragraph(remark.text) + (f" <{escape.url(remark.link)}>" if remark.link else "")


def _table(rows: Sequence[Sequence[str]]) -> str:
    headers, *lines = (f"| {' | '.join(line(cell, 120) for cell in row)} |" for row in rows)
    return "\n".join([headers, "|---" * len(rows[0]) + "|", *lines])


def render_suggestion(suggestion: Suggestion) -> str:
    """Returns the body of one suggested change in a review."""
    # Markdown would turn these two into other characters, and the click would commit those.
    if "\r" in suggestion.replacement or "\0" in suggestion.replacement:
        block = escape.fenced(escape.visible_lines(as_patch(suggestion).rstrip("\n")), "diff")
    else:
        block = escape.fenced(suggestion.replacement, "suggestion")
    return f"{_explanation(*offers([suggestion]))}\n\n{block}\n"


def _explanation(offer: Offer) -> str:
    """Returns what the change does, what it gives up and what it rests on."""
    parts = (offer.title, offer.cost, offer.trial)
    return "\n\n".join(line(part, _SENTENCE_LENGTH) for part in parts if part)
