"""The one comment on a pull request: the verdict, the next step, what changed, and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.render import escape, markdown
from trt_ci.render.fitting import Block, Section, Weight, fit
from trt_ci.report import Report
from trt_ci.results import Suggestion
from trt_ci.summary.evidence import product
from trt_ci.summary.offers import offers
from trt_ci.summary.summary import BY_COMMAND, BY_OPTION_OR_LABEL, Summary, summarize
from trt_ci.summary.verdict import quoted, reservations

COMMENT_LIMIT = 60_000
"""GitHub rejects a comment above 65,536 characters. This, in bytes, leaves room for a marker."""

_ICONS = {
    "invalid_config": "❌",
    "failed": "❌",
    "incomplete": "❗",
    "stopped": "❗",
    "pending": "⏳",
    "passed": "✅",
}
"""By a target's state, the worst first."""


@dataclass(frozen=True)
class TargetView:
    """One target's part in a run. ``problem`` says why it has no report, or none yet."""

    name: str
    report: Report | None = None
    problem: str | None = None
    pending: bool = False
    url: str | None = None

    @property
    def state(self) -> str:
        if self.report:
            return self.report.outcome
        return "pending" if self.pending else "stopped"


def render_comment(
    targets: Sequence[TargetView],
    *,
    head_sha: str,
    base_ref: str,
    patches: Sequence[Suggestion] = (),
    limit: int = COMMENT_LIMIT,
) -> str:
    """Returns the bot's comment in ``limit`` bytes. ``patches`` are those not in the review."""
    base = next((target.report.base for target in targets if target.report), None)
    commits = markdown.commits(head_sha, base_ref, base)
    return _compose(targets, patches, commits, "`/run-trt` runs it again", BY_COMMAND, limit)


def render_markdown(target: TargetView, *, limit: int, base_ref: str | None = None) -> str:
    """Returns the comment for the command and the Action, with each suggestion as a patch."""
    report = target.report
    commits = markdown.commits(report.head, base_ref, report.base) if report else ""
    patches = report.suggestions if report else []
    return _compose([target], patches, commits, "", BY_OPTION_OR_LABEL, limit)


def _compose(
    targets: Sequence[TargetView],
    patches: Sequence[Suggestion],
    commits: str,
    hint: str,
    accepting: str,
    limit: int,
) -> str:
    ranked = [
        (target, summarize(target.report, accepting) if target.report else None)
        for target in sorted(targets, key=lambda target: list(_ICONS).index(target.state))
    ]
    summaries = [summary for _, summary in ranked if summary]
    url = next((target.url for target, _ in ranked if target.url), None)
    blocks: list[Block] = [_headline(ranked, summaries)]
    if leading := next((summary for summary in summaries if summary.next_step), None):
        blocks += [markdown.next_step(leading), markdown.fixes(leading, url)]
    rewrites = {each.path: each for summary in summaries for each in summary.report.rewrites}
    blocks.append(markdown.patches(offers(patches, list(rewrites.values())), url))
    footer = [commits]
    for target, summary in ranked:
        if len(targets) > 1:
            verdict = markdown.line(_verdict(target, summary))
            blocks.append(f"#### {_ICONS[target.state]} {escape.code(target.name)}: {verdict}")
        problem = [markdown.paragraph(target.problem)] if target.problem else []
        blocks.append(Section(Weight.PROBLEM, problem))
        source = [f"[details]({escape.url(target.url)})"] if target.url else []
        if summary:
            blocks += markdown.overview(summary, target.url)
            blocks += [
                fold(summary, target.url) for fold in (markdown.details, markdown.other_checks)
            ]
            source = markdown.provenance(summary, target.url)
        if len(targets) > 1:
            blocks.append(" · ".join(source))
        else:
            footer += source
    blocks += [markdown.reproduce(summaries, url), " · ".join(filter(None, [*footer, hint]))]
    return fit(blocks, limit, url)


def _headline(
    ranked: Sequence[tuple[TargetView, Summary | None]], summaries: Sequence[Summary]
) -> str:
    worst, summary = ranked[0]
    verdict = _verdict(worst, summary)
    if len(ranked) > 1 and worst.state == "passed":
        bases = "; ".join(dict.fromkeys(each.basis for each in summaries))
        but = reservations([check for each in summaries for check in each.checks])
        verdict = f"no regression on {len(ranked)} targets{but} ({bases})"
    elif len(ranked) > 1:
        alike = (target.name for target, each in ranked if _verdict(target, each) == verdict)
        verdict += f" on {quoted(alike)}"
    about = [summary] if summary and worst.state != "passed" else summaries
    subject = product(each.report.environment for each in about)
    return f"### {_ICONS[worst.state]} {subject}: {markdown.line(verdict)}"


def _verdict(target: TargetView, summary: Summary | None) -> str:
    if summary:
        return summary.verdict
    return "waiting for the result" if target.pending else "no result"
