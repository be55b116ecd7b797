"""Results as the rows of a Markdown table."""

from collections.abc import Callable, Sequence

from tabulate import tabulate

from trt_ci.render import escape, wording
from trt_ci.render.digest import grouped, is_probe
from trt_ci.results import Report, Result
from trt_ci.vocabulary import Status

Row = tuple[str, str, str, str, str]

_CELL_LENGTH = 120
_ICONS: dict[Status, str] = {
    "passed": "✅",
    "failed": "❌",
    "error": "❗",
    "warned": "⚠️",
    "xfailed": "☑️",
    "skipped": "➖",
    "not_run": "➖",
}


def icon(result: Result) -> str:
    if result.status == "failed" and not result.blocks:
        return "🔸"
    return _ICONS[result.status]


def layout(report: Report) -> Callable[[Sequence[Row]], str]:
    headers = ("", "Check", "Base", "This PR", "Evidence")
    columns = [0, 1, 2, 3, 4]
    if not wording.compared(report):
        headers, columns = ("", "Check", "", "Result", "Evidence"), [0, 1, 3, 4]

    def table(rows: Sequence[Row]) -> str:
        return tabulate(
            [[row[column] for column in columns] for row in rows],
            [headers[column] for column in columns],
            tablefmt="github",
            disable_numparse=True,
        )

    return table


def plain(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Takes headers in Markdown, and cells of text."""
    cells = [[_cell(value) for value in row] for row in rows]
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def changed_rows(report: Report, results: Sequence[Result]) -> list[Row]:
    """Under short names, since each one's id stands beside its message."""
    several = len({result.model for result in report.results if result.model}) > 1

    def name(result: Result) -> str:
        if not result.model:
            return _id(result)
        model = escape.code(escape.clip(result.model, _CELL_LENGTH)) + " " if several else ""
        return model + wording.check_title(result)

    return [_row(report, name(result), result) for result in results]


def detailed_rows(report: Report, results: Sequence[Result]) -> list[Row]:
    """Under their ids. The shapes that work share one row, and cases have none."""
    listed = (result for result in results if result.role != "case")
    rows = []
    for first, *others in grouped(listed, lambda r: r.group if is_probe(r) else r.id).values():
        if others and is_probe(first):
            name = escape.code(first.parent_id + "/*")
            evidence = dict.fromkeys(
                wording.evidence(probe, report.environment) for probe in (first, *others)
            )
            rows.append(("✅", name, "", f"{len(others) + 1} shapes work", ", ".join(evidence)))
        else:
            rows.extend(_row(report, _id(result), result) for result in (first, *others))
    return rows


def _row(report: Report, name: str, result: Result) -> Row:
    base = result.base.summary or wording.STATUS_WORDS[result.base.status] if result.base else ""
    outcome = "needs a GPU" if result.needs_gpu and result.status == "not_run" else result.brief
    if result.status in ("xfailed", "skipped", "not_run"):
        status = "removed" if result.change == "removed" else wording.status_word(result)
        outcome = outcome if outcome.lower().startswith(status) else f"{status}: {outcome}"
    evidence = [wording.evidence(result, report.environment), "reused" if result.reused else ""]
    return icon(result), name, _cell(base), _cell(outcome), ", ".join(filter(None, evidence))


def _id(result: Result) -> str:
    return escape.code(escape.clip(result.id, _CELL_LENGTH))


def _cell(value: str) -> str:
    return escape.text(escape.clip(value, _CELL_LENGTH))
