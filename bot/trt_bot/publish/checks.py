"""One check run for each job."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from sqlalchemy import select

from trt_bot import replies
from trt_bot.events import ACCEPT_BUTTON, APPROVE_BUTTON
from trt_bot.github.client import Rejected
from trt_bot.github.repository import CheckRun
from trt_bot.publish.fallback import UNSHOWN, rendered_or
from trt_bot.scheduling import shared_heads, verdict
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Job, Kind, Run, State
from trt_ci.acceptance import bindable
from trt_ci.render import escape
from trt_ci.render.check_run import CheckOutput, render_check
from trt_ci.report import Report
from trt_ci.wording import listing

log = logging.getLogger(__name__)

Fields = dict[str, Any]
_PROBLEM_CHARACTERS = 10_000
_SUMMARY_BYTES = 65_535
_SEARCHING = "searching"
"""What a check run shows that has its verdict, and is to be edited when the search ends."""
TITLES = {
    State.WAITING: "Waiting for the targets that it needs",
    State.QUEUED: "Waiting for a runner",
    State.RUNNING: "Checking",
    State.REPORTED: "Nothing was executed on a GPU",
    State.FAILED: "The check could not be done",
    State.TIMED_OUT: "Timed out",
    State.CANCELLED: "Cancelled",
    State.UNAPPROVED: "Waiting for approval",
    State.HELD: "Not run: a target that it needs did not pass",
    State.NOT_NEEDED: "No model changed",
}
_BARE = CheckOutput(title="See the details", summary=UNSHOWN, text="", annotations=[])
_APPROVE = {
    "label": "Approve and run",
    "description": "Run this commit's code on your runners",
    "identifier": APPROVE_BUTTON,
}
_ACCEPT = {
    "label": "Accept changes",
    "description": "The differences from base are intended",
    "identifier": ACCEPT_BUTTON,
}


def check_name(job: Job) -> str:
    # Under the full run's name, a run of a few suites could turn a required check green.
    return f"trtbot / {job.name}{' (partial)' if job.run.partial else ''}"


def publish_checks(turn: Turn) -> None:
    behind = (
        select(Job)
        .join(Run)
        .where(Run.subject_id == turn.subject.id, Job.check_shown.is_distinct_from(Job.state))
        # Of two checks with one name on one commit, GitHub counts the one created last.
        .order_by(Run.id, Job.position)
    )
    for job in turn.session.scalars(behind).all():
        shown = _SEARCHING if (report := job.report) and report.searching else job.state.value
        if job.check_shown != shown:
            _deliver(turn, job, _fields(turn, job), partial(_send, turn, job))
        job.check_shown = shown
        turn.session.commit()
    for sha in shared_heads.shared_commits(turn.session, turn.subject):
        for name in {job.name for job in shared_heads.jobs_on(turn.session, turn.subject, sha)}:
            try:
                _settle_shared(turn, sha, name)
            except Rejected as rejection:
                turn.give_up("a shared check run", rejection, commit=sha)


def _settle_shared(turn: Turn, sha: str, target: str) -> None:
    """Makes the newest check of a shared commit answer for all who share it.

    It writes no row, since the jobs may be another turn's. So it looks again after each write.
    """
    written = None
    while True:
        turn.session.commit()
        turn.session.expire_all()
        jobs = shared_heads.jobs_on(turn.session, turn.subject, sha)
        if not (over := [job for job in jobs if job.name == target and job.over]):
            return
        checks = turn.api.checks(sha, check_name(over[0]))
        for check in checks:
            _end_wait(turn, check, over)
        standing = [job for job in over if job.run.current]
        if not (standing and checks):
            return
        failed = list(filter(verdict.has_failed, standing))
        job, newest = (failed or standing)[-1], checks[0]
        fields = _fields(turn, job)
        shown = newest.conclusion == fields.get("conclusion")
        if failed:
            shown = newest.external_id in [each.id for each in failed]
        # GitHub's list may not show yet what was just written.
        if shown or written == (job.id, fields.get("conclusion")):
            return
        identity = {"name": check_name(job), "head_sha": sha, "external_id": job.id}
        _deliver(turn, job, identity | fields, turn.api.create_check)
        written = job.id, fields.get("conclusion")


def _end_wait(turn: Turn, check: CheckRun, over: list[Job]) -> None:
    """Completes a check that passed for itself and waited for the others, once they are over."""
    job = next((job for job in over if job.id == check.external_id), None)
    if not job or check.status == "completed":
        return
    # Until its own turn has sent its verdict, this would double the annotations.
    if job.check_shown in (job.state, _SEARCHING) and "conclusion" in (
        fields := _fields(turn, job)
    ):
        _deliver(turn, job, fields, partial(turn.api.update_check, check.id))
        check.conclusion = fields["conclusion"]


def _send(turn: Turn, job: Job, fields: Fields) -> None:
    name, sha = check_name(job), job.run.head_sha
    has_verdict = job.check_shown == _SEARCHING
    # A second POST would double the check, and a second PATCH its annotations.
    if job.check_shown == "" and (found := turn.api.find_check(sha, name, job.id)):
        job.check_id, has_verdict = found.id, found.status == "completed"
        if has_verdict and not job.report:
            return
    if has_verdict and job.check_id:
        # What arrived may be the report from before the search.
        output = {key: value for key, value in fields["output"].items() if key != "annotations"}
        turn.api.update_check(job.check_id, fields | {"output": output})
        return
    job.check_shown = ""
    turn.session.commit()
    if job.check_id:
        turn.api.update_check(job.check_id, fields)
    else:
        identity = {"name": name, "head_sha": sha, "external_id": job.id}
        job.check_id = turn.api.create_check(identity | fields).id


def _deliver(turn: Turn, job: Job, fields: Fields, send: Callable[[Fields], object]) -> None:
    """Sends the check, with a bare output if GitHub rejects the real one, so that it ends."""
    try:
        try:
            send(fields)
        except Rejected as rejection:
            if rejection.may_pass:
                raise
            log.warning("GitHub rejected a check run: %s", rejection, extra={"job": job.id})
            send(fields | {"output": asdict(_BARE)})
    except Rejected as rejection:
        turn.give_up("a check run", rejection, job=job.id)


def _fields(turn: Turn, job: Job) -> Fields:
    """Returns the job's check. It passes only if all others with the same commit do."""
    url = turn.bot.page_url(job)
    fields: Fields = _own_fields(job, url) | {"details_url": turn.bot.details_url(job)}
    if not (job.over and (rivals := shared_heads.rivals(turn.session, job))):
        return fields
    names = listing([_subject_name(each) for each in (job, *rivals)])
    lead = (
        f"{names} have the same commit, and so share this check. It passes once it has passed for "
        f"each that is open. This is the result of {_subject_name(job)}.\n\n"
    )
    output: Fields = fields["output"]
    if len((lead + output["summary"]).encode()) <= _SUMMARY_BYTES:
        output["summary"] = lead + output["summary"]
    failed = list(filter(verdict.has_failed, rivals))
    unmet = failed or [rival for rival in rivals if not rival.over]
    if fields["conclusion"] != "success" or not unmet:
        return fields
    title = f"Passed for {_subject_name(job)}, but not for {_subject_name(unmet[0])}"
    fields["output"] = {"title": title if failed else f"{title} yet", "summary": lead}
    if failed or not job.run.current:
        return fields | {"conclusion": "failure" if failed else "cancelled"}
    del fields["conclusion"]
    return fields | {"status": "in_progress"}


def _subject_name(job: Job) -> str:
    subject = job.run.subject
    return f"#{subject.number}" if subject.kind == Kind.PULL else "the merge queue"


def _own_fields(job: Job, url: str | None) -> Fields:
    report = job.report
    fields: Fields = {"output": _output(job, report, url)}
    if not job.over:
        return fields | {"status": "in_progress" if job.attempts else "queued"}
    fields |= {"status": "completed", "conclusion": verdict.conclusion(job)}
    can_accept = job.run.subject.kind == Kind.PULL and not job.run.partial
    if job.state == State.UNAPPROVED:
        fields["actions"] = [_APPROVE]
    elif report and can_accept and bindable(report, job.name):
        fields["actions"] = [_ACCEPT]
    return fields


def _output(job: Job, report: Report | None, url: str | None) -> dict[str, Any]:
    if report and not job.problem:
        return asdict(rendered_or(_BARE, render_check, report, url=url))
    link = f"\n\n[Details and log]({escape.url(url)})" if url else ""
    return {"title": TITLES[job.state], "summary": _summary(job) + link}


def _summary(job: Job) -> str:
    needs = ", ".join(map(escape.code, job.target.needs))
    match job.state:
        case State.WAITING:
            return f"This target runs once {needs} passed."
        case State.QUEUED:
            runner = f"runner with the label `{job.label}`" if job.label else "runner"
            again = "The last runner stopped answering. " if job.attempts else ""
            obstacle = escape.text(job.obstacle or "")
            return f"{again}No {runner} has taken the job yet. {obstacle}".strip()
        case State.RUNNING:
            return f"A runner is checking `{job.run.head_sha[:7]}`."
        case State.UNAPPROVED:
            return replies.approval_needed(job.run.head_sha)
        case State.NOT_NEEDED:
            return f"Nothing was run, since {needs} found that no model changed."
        case _:
            problem = escape.clip(escape.visible_lines(job.problem or ""), _PROBLEM_CHARACTERS)
            return escape.fenced(problem, "text") if "\n" in problem else escape.text(problem)
