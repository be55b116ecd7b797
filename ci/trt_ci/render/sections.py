"""The Markdown about one report, which the comment and the check run share."""

from collections.abc import Sequence
from functools import partial

from trt_ci.acceptance import awaiting_acceptance
from trt_ci.diffs import as_patch
from trt_ci.render import commands, escape, review, tables, wording
from trt_ci.render.digest import Digest, digest, grouped, is_counted, operator_scores
from trt_ci.render.fitting import Block, Section, Weight
from trt_ci.render.scores import score_tables
from trt_ci.results import Report, Result, Suggestion
from trt_ci.wording import count

_MESSAGE_LENGTH = 4000
_MOST_ROWS = 25
_MOST_NAMES = 40
_SAVE_REPRODUCERS = "`trtbot check --reproducers .` saves the files."
BY_COMMAND = "someone with write permission can comment `/run-trt accept`"
BY_OPTION = "run with `--accept`, or add the label that the Action's `accept-label` names"


def next_step(report: Report, accepting: str) -> str:
    """What the author should do. Empty when there is nothing."""
    step, waiting = _what_to_do(report), awaiting_acceptance(report)
    if not waiting:
        return step
    every = len(waiting) == sum(result.blocks for result in report.results)
    which = "the change" if every else wording.listed((_model(r.id) for r in waiting), 3)
    return f"{step} To accept {which} as intended, {accepting}."


def _what_to_do(report: Report) -> str:
    fixes = [each for each in report.suggestions if each.verified and each.fixes]
    if report.outcome == "passed":
        if report.checks_less:
            return "**Next:** have a reviewer confirm that checking less is intended."
        review_it = "**Next:** have a reviewer confirm that what changed is intended."
        return review_it if digest(report).to_review else ""
    if report.outcome == "incomplete":
        return "**Next:** remove the cause of the error below, then run the check again."
    if report.outcome == "invalid_config":
        step = "correct the config as described below"
    else:
        blocking = [result for result in report.results if result.blocks]
        faults = sum(not result.asks_less for result in blocking)
        steps = [f"fix the {'failures' if faults > 1 else 'failure'} below"] if faults else []
        if lowered := [_model(result.id) for result in blocking if result.asks_less]:
            steps.append(f"restore what base checks ({wording.listed(lowered, 3)})")
        step = ", and ".join(steps)
    if not fixes:
        return f"**Next:** {step}."
    titles = list(dict.fromkeys(each.title for each in fixes))
    files = wording.listed((escape.code(each.path) for each in fixes), 3)
    offer = f"the {len(titles)} verified fixes to {files}"
    if len(titles) == 1:
        title = escape.clip(titles[0].removesuffix("."), 200)
        offer = f"the verified fix to {files}: {escape.text(title)}"
    fixed = {name for each in fixes for name in each.fixes}
    if all(result.id in fixed for result in report.results if result.blocks):
        return f"**Next:** {step}, or apply {offer}."
    return f"**Next:** {step}. For some of them you can apply {offer}."


def findings(report: Report, url: str | None) -> list[Block]:
    """All that the author should read."""
    shelves = digest(report)
    section = partial(Section, url=url)
    changed = [*shelves.problems, *shelves.accepted, *shelves.other_warnings, *shelves.news]
    rows = [] if report.outcome == "invalid_config" else tables.changed_rows(report, changed)
    notes = {
        kind: [f"- {paragraph(note.message)}" for note in report.notes if note.kind == kind]
        for kind in ("weaker", "info")
    }
    return [
        section(Weight.ROW, rows, tables.layout(report), most=_MOST_ROWS),
        section(Weight.PROBLEM, [_explained(result) for result in shelves.problems]),
        *(
            section(Weight.PROBLEM, list(map(_explained, results)), lead=_accepted_by(login))
            for login, results in grouped(shelves.accepted, lambda r: r.accepted_by).items()
        ),
        section(Weight.ADVICE, [_explained(result) for result in shelves.other_warnings]),
        section(Weight.ADVICE, _diffs(shelves), "\n\n".join, most=_MOST_ROWS),
        section(Weight.ROW, _scores(report), "\n\n".join, most=_MOST_ROWS),
        section(Weight.PROBLEM, notes["weaker"], lead="⚠️ **This config checks less than base's:**"),
        section(Weight.ADVICE, _cases(report), "\n\n".join),
        section(
            Weight.BACKGROUND,
            [_explained(result) for result in shelves.known_failures],
            lead="**Failing on base too**, so not counted against this change:",
        ),
        _rules(report, url),
        section(Weight.BACKGROUND, notes["info"], lead="**Notes:**", most=_MOST_ROWS),
        section(Weight.ADVICE, _left_out(shelves), "\n\n".join, most=5),
        _reproducers(report, url),
    ]


def other_checks(report: Report, url: str | None) -> Section:
    """The folded table of all that ``findings`` gives no row."""
    shelves = digest(report)
    results = [*shelves.rest, *shelves.not_run, *shelves.needing_gpu]
    results = [result for result in results if not is_counted(result)]
    statuses = grouped(results, lambda result: result.status)
    passes = statuses.pop("passed", [])
    new = sum(result.change == "new" for result in passes)
    counts = [f"{len(passes):,} passed" + (f" ({new:,} new)" if new else "")] if passes else []
    counts += [wording.tally(len(group), status) for status, group in statuses.items()]
    rows = tables.detailed_rows(report, results)
    lead = f"{count(len(results), 'other check')}: {', '.join(counts)}"
    return Section(Weight.DETAIL, rows, tables.layout(report), lead, folded=True, url=url)


def patches(suggestions: Sequence[Suggestion], url: str | None) -> Section:
    def patch(suggestion: Suggestion) -> str:
        diff = escape.visible_lines(as_patch(suggestion).removesuffix("\n"))
        return f"{review.explanation(suggestion)}\n\n{escape.fenced(diff, 'diff')}"

    fixes_first = sorted(suggestions, key=lambda suggestion: not suggestion.fixes)
    items = [patch(suggestion) for suggestion in fixes_first]
    return Section(Weight.ADVICE, items, "\n\n".join, "#### Changes to copy", most=20, url=url)


def reproduce(reports: Sequence[Report]) -> Section:
    lines = dict.fromkeys(escape.visible(line) for r in reports for line in commands.reproducing(r))
    items = [escape.fenced("\n".join(lines), "sh")] if lines else []
    return Section(Weight.BACKGROUND, items, lead="Reproduce locally", folded=True)


def trtexec(report: Report, url: str | None) -> Section:
    def layout(shown: Sequence[str]) -> str:
        opening = "`trtbot check --save DIR` writes these files. Run the lines in `DIR`."
        return f"{opening}\n\n" + escape.fenced("\n".join(shown), "sh")

    models = (model for model in report.models if model.changed or report.saved_in)
    lines = [escape.visible(line) for model in models for line in model.trtexec.values()]
    return Section(Weight.DETAIL, lines, layout, "Build with trtexec", folded=True, url=url)


def commits(head: str | None, base_ref: str | None, base: str | None) -> str:
    at = [escape.code(name) for name in (base_ref, base and base[:7]) if name]
    subject = escape.code(head[:7]) if head else "The working tree" if at else ""
    return subject + (" against " + " at ".join(at) if at else "")


def provenance(report: Report, url: str | None) -> list[str]:
    """What ran the check, what it took from the cache, and where the whole of it is."""
    parts = [escape.text(escape.clip(wording.machine(report.environment), 200))]
    if reused := sum(result.reused for result in report.results):
        parts.append(f"{count(reused, 'result')} reused from an earlier run")
    return [*parts, f"[full report]({escape.url(url)})"] if url else parts


def paragraph(message: str) -> str:
    """A message with its line breaks, fit to stand in a list item."""
    lines = escape.clip(message, _MESSAGE_LENGTH).split("\n")
    return "  \n  ".join(filter(None, map(escape.text, lines)))


def _explained(result: Result) -> str:
    name = escape.code(escape.clip(result.id, 200))
    return f"- {tables.icon(result)} {name}: {paragraph(wording.full_message(result))}"


def _accepted_by(login: str) -> str:
    return f"**Accepted by** {escape.code(escape.clip(login, 100))}:"


def _diffs(shelves: Digest) -> list[str]:
    def line(result: Result) -> str:
        icon = "" if result.status == "passed" else f"{tables.icon(result)} "
        return f"- {icon}{paragraph(wording.full_message(result))}"

    def diff(model: str, results: Sequence[Result]) -> str:
        lead = f"**What changed in** {_model(model)}:" if model else "**What changed:**"
        more = [f"- … and {len(results) - _MOST_ROWS:,} more."] if results[_MOST_ROWS:] else []
        return "\n".join([lead, "", *map(line, results[:_MOST_ROWS]), *more])

    return [diff(model, results) for model, results in shelves.diffs.items()]


def _scores(report: Report) -> list[str]:
    return [
        tables.plain([_model(table.model), *map(escape.text, table.headers)], table.rows)
        for table in score_tables(report)
    ]


def _model(name: str) -> str:
    return escape.code(escape.clip(name, 100))


def _reproducers(report: Report, url: str | None) -> Section:
    items = [
        f"- {escape.code(escape.clip(result.id, 200))}: "
        + escape.code(escape.clip(result.reproducer.command, 500))
        for result in report.results
        if result.reproducer
    ]
    source = f"The [full report]({escape.url(url)}) has the files." if url else _SAVE_REPRODUCERS

    def layout(shown: Sequence[str]) -> str:
        opening = f"Each is the smallest model that fails in the same way. {source}"
        return "\n".join([opening, "", *shown])

    lead = count(len(items), "reproducer")
    return Section(Weight.BACKGROUND, items, layout, lead, folded=True, url=url)


def _cases(report: Report) -> list[str]:
    scores = operator_scores(report)
    if not scores:
        return []
    passed = sum(score.passed for score in scores.values())
    cases = sum(score.cases for score in scores.values())
    lines = [f"**{wording.case_suites(report)}:** {passed:,} of {count(cases, 'case')} pass."]
    for title, moves in (
        ("lost", {name: score.lost for name, score in scores.items()}),
        ("gained", {name: score.gained for name, score in scores.items()}),
    ):
        names = [
            f"{escape.code(name)} ({count(moved, 'case')})"
            for name, moved in moves.items()
            if moved
        ]
        if names:
            lines.append(f"Operators {title}: {wording.listed(names, _MOST_NAMES)}.")
    return lines


def _rules(report: Report, url: str | None) -> Section:
    ruled = [result for result in report.results if result.rule and not result.accepted_by]
    items = []
    for (rule, status), results in grouped(ruled, lambda r: (r.rule, r.status)).items():
        assert rule is not None
        names = wording.listed((escape.code(result.id) for result in results), 2)
        link = f" <{escape.url(rule.link)}>" if rule.link else ""
        items.append(f"- {names}, {wording.STATUS_WORDS[status]}: {paragraph(rule.reason)}{link}")
    if all(result.change == "unchanged" for result in ruled):
        lead = f"{count(len(ruled), 'check')} under a rule"
        return Section(Weight.BACKGROUND, items, lead=lead, folded=True, url=url)
    return Section(Weight.ADVICE, items, lead="**Under a rule:**", url=url)


def _left_out(shelves: Digest) -> list[str]:
    lines = []
    if shelves.needing_gpu:
        lines.append(escape.text(wording.no_gpu(shelves.needing_gpu)))
    if shelves.removed:
        names = (escape.code(result.id) for result in shelves.removed)
        lines.append(f"No longer checked: {wording.listed(names, 3)}.")
    # That a failure holds up the model's other checks goes without saying.
    failing = {result.model for result in shelves.problems}
    surprising = (result for result in shelves.not_run if result.model not in failing)
    for reason, results in grouped(surprising, lambda result: result.message).items():
        ids = wording.listed((escape.code(result.id) for result in results), 2)
        lines.append(f"{ids} did not run: {paragraph(reason.removeprefix('Not run: '))}")
    return lines
