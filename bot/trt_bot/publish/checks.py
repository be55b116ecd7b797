"""One check run for each job."""

import logging
from dataclasses import asdict
from typing import Any

from sqlalchemy import select

from trt_bot import replies
from trt_bot.events import ACCEPT_BUTTON, APPROVE_BUTTON
from trt_bot.github.client import Rejected
from trt_bot.publish.fallback import UNSHOWN, rendered_or
from trt_bot.scheduling import verdict
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Job, Kind, Run, State
from trt_ci.acceptance import bindable
from trt_ci.render import escape
from trt_ci.render.check_run import CheckOutput, render_check
from trt_ci.results import Report

log = logging.getLogger(__name__)

_PROBLEM_CHARACTERS = 10_000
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
        fields = _fields(job, turn.bot.page_url(job)) | {"details_url": turn.bot.details_url(job)}
        try:
            _send(turn, job, fields)
        except Rejected as rejection:
            if rejection.may_pass:
                turn.give_up("a check run", rejection, job=job.id)
            else:
                log.warning("GitHub rejected a check run: %s", rejection, extra={"job": job.id})
                _send_bare(turn, job, fields)
        job.check_shown = job.state.value
        turn.session.commit()


def _send(turn: Turn, job: Job, fields: dict[str, Any]) -> None:
    name, sha = check_name(job), job.run.head_sha
    # A second POST would double the check, and a second PATCH its annotations.
    if job.check_shown == "" and (found := turn.api.find_check(sha, name, job.id)):
        job.check_id = found.id
        if found.status == "completed":
            return
    job.check_shown = ""
    turn.session.commit()
    if job.check_id:
        turn.api.update_check(job.check_id, fields)
    else:
        identity = {"name": name, "head_sha": sha, "external_id": job.id}
        job.check_id = turn.api.create_check(identity | fields).id


def _send_bare(turn: Turn, job: Job, fields: dict[str, Any]) -> None:
    """Whatever GitHub disliked about the output, the check must not be left spinning."""
    try:
        _send(turn, job, fields | {"output": asdict(_BARE)})
    except Rejected as rejection:
        turn.give_up("a check run", rejection, job=job.id)


def _fields(job: Job, url: str | None) -> dict[str, Any]:
    report = job.report
    fields: dict[str, Any] = {"output": _output(job, report, url)}
    if not job.over:
        return fields | {"status": "in_progress" if job.attempts else "queued"}
    fields |= {"status": "completed", "conclusion": verdict.conclusion(job, report)}
    if job.state == State.UNAPPROVED:
        fields["actions"] = [_APPROVE]
    elif (
        report
        and bindable(report, job.name)
        and job.run.subject.kind == Kind.PULL
        and not job.run.partial
    ):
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
            return f"{again}No {runner} has taken the job yet."
        case State.RUNNING:
            return f"A runner is checking `{job.run.head_sha[:7]}`."
        case State.UNAPPROVED:
            return replies.approval_needed(job.run.head_sha)
        case State.NOT_NEEDED:
            return f"Nothing was run, since {needs} found that no model changed."
        case _:
            problem = escape.clip(escape.visible_lines(job.problem or ""), _PROBLEM_CHARACTERS)
            return escape.fenced(problem, "text") if "\n" in problem else escape.text(problem)
