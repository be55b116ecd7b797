"""Shows the check's report as log, annotations, job summary and comment, and gives its status."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pydantic
from github import Github

from action import accepting, workflow
from action.accepting import Ledger, Terms
from action.pull_request import API_ERRORS, LivePull, connect, is_denied
from action.workflow import Event, Pull, read_event
from trt_ci.acceptance import accept_all
from trt_ci.render.check_run import Annotation, annotations
from trt_ci.render.comment import COMMENT_LIMIT, TargetView, render_markdown
from trt_ci.render.escape import clip, visible
from trt_ci.render.formats import render
from trt_ci.render.origin import Origin
from trt_ci.render.page import render_page
from trt_ci.report import Report
from trt_ci.summary.selection import grouped

# GitHub drops a longer summary whole.
_SUMMARY_BYTES = 1024 * 1024
_QUOTED_LINES = 5
# Ten of each. One warning is kept for a comment that could not be posted.
_LEVELS = {"failure": ("error", 10), "warning": ("warning", 9)}
_MESSAGE_CHARACTERS = 4000


def main() -> int:
    if os.environ.get("EARLY"):
        comment_early()
        return 0
    folder, status = Path(os.environ["FOLDER"]), int(os.environ["STATUS"])
    event, terms, ledger = read_event(), Terms.of_step(), None
    pull = event.pull_request
    log = (folder / "log.txt").read_text(encoding="utf-8")
    with connect() as github:
        try:
            report = Report.model_validate_json((folder / "report.json").read_bytes())
        except pydantic.ValidationError:
            last_words = "\n".join(log.splitlines()[-_QUOTED_LINES:])
            problem = f"trtbot check ended with status {status}.\n{last_words}"
            workflow.annotate("error", problem)
            view, status = TargetView("", problem=problem), status if status in (2, 3) else 3
        else:
            report = report.with_search_stopped("The job's log may say why.")
            report, ledger = _with_acceptances(report, github, event, terms)
            view, status = TargetView("", report), report.exit_status if status == 1 else status
            _show(report, _origin(pull), folder, log)
        base_ref = pull.base.ref if pull else None
        summary = render_markdown(view, limit=_SUMMARY_BYTES, base_ref=base_ref)
        Path(os.environ["GITHUB_STEP_SUMMARY"]).write_text(summary, encoding="utf-8")
        if pull:
            commented = terms.comment and _try_to_comment(github, pull, view, ledger)
            if ledger and (pull.from_fork or not commented):
                accepting.leave_notice(ledger)
    return status


def comment_early() -> None:
    """Shows the verdict in the comment, which the last step edits when the search has ended."""
    event, folder = read_event(), Path(os.environ["FOLDER"])
    report = Report.model_validate_json((folder / "report.json").read_bytes())
    assert event.pull_request
    # The last step does all of this again, and is the one to tell of any trouble.
    with connect() as github, suppress(*API_ERRORS):
        live = LivePull(github, event.pull_request.number)
        report, ledger = accepting.on_pull(report, live, event, Terms.of_step())
        _comment(live, event.pull_request, TargetView("", report), ledger)


def _with_acceptances(
    report: Report, github: Github, event: Event, terms: Terms
) -> tuple[Report, Ledger | None]:
    try:
        if pull := event.pull_request:
            return accepting.on_pull(report, LivePull(github, pull.number), event, terms)
        if event.merge_group:
            numbers = [int(number) for number in os.environ["QUEUED"].split()]
            return accepting.in_queue(report, github, numbers, terms), None
    except API_ERRORS as error:
        cause = "the token cannot read pull requests" if is_denied(error) else _refusal(error)
        workflow.annotate("notice", f"Nothing counts as accepted in this run, since {cause}.")
        return report, None
    return accept_all(report, accepting.BY_INPUT) if terms.accept else report, None


def _origin(pull: Pull | None) -> Origin:
    return Origin(
        repository_url=workflow.remote_url().removesuffix(".git"),
        pull_number=pull.number if pull else None,
        suites=os.environ["INPUT_SUITES"].lower().replace(",", " ").split(),
    )


def _show(report: Report, origin: Origin, folder: Path, log: str) -> None:
    print(render(report, "text"))
    page = render_page(report, title=os.environ["GITHUB_REPOSITORY"], log=log, origin=origin)
    (folder / "report.html").write_text(page, encoding="utf-8")
    (folder / "junit.xml").write_text(render(report, "junit"), encoding="utf-8")
    (folder / "report.json").write_text(render(report, "json"), encoding="utf-8")
    _annotate(report)


def _try_to_comment(github: Github, pull: Pull, view: TargetView, ledger: Ledger | None) -> bool:
    """Comments, or says why not. The summary and the step's status have the verdict too."""
    try:
        return _comment(LivePull(github, pull.number), pull, view, ledger)
    except API_ERRORS as error:
        if is_denied(error):
            level, cause = "notice", "the token is read-only, as it is for a fork"
        else:
            level, cause = "warning", _refusal(error)
        workflow.annotate(level, f"No comment, since {cause}. See the job summary.")
        return False


def _comment(live: LivePull, pull: Pull, view: TargetView, ledger: Ledger | None) -> bool:
    """Writes the comment, and returns whether there is sure to be one."""
    if live.state.head.sha != pull.head.sha:
        print("The pull request has a newer commit, so the comment is left to that one's run.")
        return False
    run_url = f"{workflow.remote_url().removesuffix('.git')}/actions/runs/"
    view = replace(view, url=run_url + os.environ["GITHUB_RUN_ID"])
    hidden = ledger.text if ledger else None
    body = render_markdown(view, limit=COMMENT_LIMIT - len(hidden or ""), base_ref=pull.base.ref)
    newsworthy = view.report is None or view.report.newsworthy
    live.write_comment(workflow.job_digest(), body, hidden, create=newsworthy)
    return newsworthy


def _refusal(error: Exception) -> str:
    return f"GitHub did not take the request ({visible(str(error))[:200]})"


def _annotate(report: Report) -> None:
    """Fits the annotations into the few that GitHub shows of one step. It drops the rest."""
    found = annotations(report)
    for kind, (level, room) in _LEVELS.items():
        notes = [note for note in found if note.annotation_level == kind]
        if len(notes) > room:
            by_line = grouped(notes, lambda note: (note.path, note.start_line))
            notes = list(map(_merged, by_line.values()))
        shown = notes if len(notes) <= room else notes[: room - 1]
        for note in shown:
            place = {"file": note.path, "line": str(note.start_line)}
            workflow.annotate(level, note.message, title=note.title, **place)
        if rest := ", ".join(note.title for note in notes[len(shown) :]):
            message = f"GitHub shows no more annotations. The job summary has the rest: {rest}"
            workflow.annotate(level, clip(message, _MESSAGE_CHARACTERS))


def _merged(notes: list[Annotation]) -> Annotation:
    first, *others = notes
    if not others:
        return first
    share = _MESSAGE_CHARACTERS // len(notes)
    message = "\n".join(clip(f"{note.title}: {note.message}", share) for note in notes)
    return replace(first, title=f"{first.title} and {len(others)} more", message=message)
